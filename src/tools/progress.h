/* Showing how far long work is: on a terminal, in one line of stderr that is redrawn. */
#ifndef TOOLS_PROGRESS_H
#define TOOLS_PROGRESS_H

#include "snapshot/snapshot.h"

/* From the start on, whatever else is printed erases that line first. So does the end. */
void tool_progress_start(void);
void tool_progress_end(void);

/* Names the work in hand, or none. It is shown with the bytes read and written so far. */
void tool_progress_title(const char *title);

/* For work of a known size, with its verb as the context. A log too gets a line now and then. */
snapshot_progress tool_progress_share;

#endif
