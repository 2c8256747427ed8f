/*
 * A checkpoint's descriptors. If it held them, the program would notice: a pipe would never end, a
 * lock would outlast its file's closing, and a deleted file would go on filling the disk. So it
 * notes what they were, lets go of them, and opens its files again if it is resumed.
 */
#pragma once

#include <stdio.h>

#include "guest/copies.h"

/* In a fork, while the interpreter waits. It keeps our own descriptors, and `kept_fd`. */
void parked_files_close(CutDescriptors *cut, int kept_fd);
/*
 * Calls no Python. A file is lost if it cannot be opened again, or if it has changed and writing to
 * it could overwrite that. Its descriptors then refuse all use, and `losses` gets a line for it.
 */
void parked_files_reopen(FILE *losses);
/* Once Python may run: closes lost files, and drops buffered bytes that are already appended. */
void parked_files_mend_objects(void);
