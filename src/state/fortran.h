/* What the Fortran bindings of all parts share. */
#ifndef STATE_FORTRAN_H
#define STATE_FORTRAN_H

#include "config.h"

#include FORTRAN_BINDING_H
#include <string.h>

static inline void give(int *ierror, int code)
{
    if (ierror)
        *ierror = code;
}

/* A copy without the trailing blanks. NULL, without memory, is refused by every callee. */
static inline char *c_string(const CFI_cdesc_t *text)
{
    const char *characters = text->base_addr;
    size_t length = text->elem_len;
    while (length > 0 && characters[length - 1] == ' ')
        length--;
    return strndup(length > 0 ? characters : "", length);
}

#endif
