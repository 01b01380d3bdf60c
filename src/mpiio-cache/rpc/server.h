#ifndef CACHE_RPC_SERVER_H
#define CACHE_RPC_SERVER_H

#include "core/rpc/rpc.h"

/* The handler of CORE_SERVICE_CACHE, whose requests call.h lists. */
core_handler cache_serve;

#endif
