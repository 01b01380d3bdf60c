/* The signals that would kill this process, and that the program does not handle. */
#ifndef CORE_SIGNALS_H
#define CORE_SIGNALS_H

#include <stdbool.h>

/*
 * Has `handler` see each of them first. If it returns true, the signal then does what it would have
 * done; if not, it must see to core_signals_pass_on. A signal is `from_outside` unless this process
 * caused it, and so the interrupted thread could go on.
 */
void core_signals_take(bool (*handler)(int number, bool from_outside));

void core_signals_pass_on(int number);
void core_signals_give_back(void);

#endif
