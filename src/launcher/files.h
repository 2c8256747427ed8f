/*
 * A cell's init opens and lists its files for the supervisor, which therefore never walks a
 * directory that a program controls, and needs no rights over the program's user.
 */
#pragma once

#include <stdbool.h>

/* Answers one request, or returns false if the supervisor has hung up. The guest may be changing the directory meanwhile. */
bool files_serve(int work_fd, int socket);
