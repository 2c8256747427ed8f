/*
 * A cell's init opens and lists its files for the supervisor, which therefore never walks a
 * directory that a program controls, and needs no rights over the program's user.
 */
#pragma once

/* Answers one request. The guest may be changing the directory meanwhile. */
void files_serve(int work_fd, int socket);
