#include "core/memfile.h"

#include <sys/mman.h>

#include "core/fd.h"

int memfile_new(GBytes *content)
{
    auto_fd int fd = memfd_create("content", MFD_CLOEXEC);

    if (fd < 0 || !fd_write_all(fd, g_bytes_get_data(content, NULL), g_bytes_get_size(content)) ||
        lseek(fd, 0, SEEK_SET) < 0)
        return -1;
    return fd_steal(&fd);
}
