#include "core/save.h"

#include <fcntl.h>

#include "base/fd.h"
#include "core/chart_page.h"
#include "core/error.h"
#include "core/outputs.h"
#include "core/path.h"

enum {
    MAX_NUMBER = 10000,
    MAX_PAGES = 64,
};

typedef struct {
    const char *folder;
    int folder_fd;
    gboolean overwrite;
    GPtrArray *saved;
    GHashTable *written; /* the names that this Result has used */
    GError *error;
} Saving;

static gboolean holds_already(int folder_fd, const char *path, GBytes *data)
{
    auto_fd int fd = path_open_beneath(folder_fd, path, O_RDONLY);
    g_autoptr(GMappedFile) file = fd < 0 ? NULL : g_mapped_file_new_from_fd(fd, FALSE, NULL);
    g_autoptr(GBytes) content = file ? g_mapped_file_get_bytes(file) : NULL;

    return content && g_bytes_equal(content, data);
}

/*
 * In place, to keep the file's owner and links. What lies past its old end is written first, so
 * that a full disk leaves it as it was.
 */
static gboolean replace_content(int fd, GBytes *data)
{
    gsize size;
    const char *bytes = g_bytes_get_data(data, &size) ?: "";
    off_t old_size = lseek(fd, 0, SEEK_END);
    gsize head_size = MIN((gsize)old_size, size);

    if (fd_write_all(fd, bytes + head_size, size - head_size))
        return lseek(fd, 0, SEEK_SET) == 0 && fd_write_all(fd, bytes, head_size) &&
               ftruncate(fd, (off_t)size) == 0;
    int why = errno;

    if (ftruncate(fd, old_size) == 0)
        errno = why;
    return FALSE;
}

static gboolean save_as(Saving *saving, const char *path, GBytes *data, gboolean overwrite)
{
    const char *name;
    auto_fd int parent = path_open_parent(saving->folder_fd, path, true, &name);

    if (parent < 0)
        return FALSE;
    auto_fd int fd = path_open_beneath(parent, name, O_WRONLY | O_CREAT | O_EXCL);
    gboolean is_new = fd >= 0;

    if (!is_new && errno == EEXIST && overwrite)
        fd = path_open_beneath(parent, name, O_WRONLY);
    if (fd >= 0 && replace_content(fd, data))
        return TRUE;
    int why = errno;

    if (is_new)
        unlinkat(parent, name, 0);
    errno = why;
    return FALSE;
}

static gboolean name_is_taken(int errnum)
{
    return errnum == EEXIST || errnum == EISDIR || errnum == ELOOP || errnum == ENOTDIR;
}

static void save(Saving *saving, const char *name, GBytes *data)
{
    /* A remote back end chose this name. */
    g_autofree char *path = path_normalize(name, saving->error ? NULL : &saving->error);
    const char *slash = path ? strrchr(path, '/') : NULL, *part = slash ? slash + 1 : path;

    for (int number = 1; path; number++) {
        g_autofree char *candidate = path_numbered(path, part, number);
        gboolean overwrite =
            saving->overwrite && number == 1 && !g_hash_table_contains(saving->written, candidate);

        if (holds_already(saving->folder_fd, candidate, data) ||
            save_as(saving, candidate, data, overwrite)) {
            g_ptr_array_add(saving->saved, g_build_filename(saving->folder, candidate, NULL));
            g_hash_table_add(saving->written, g_steal_pointer(&candidate));
            return;
        }
        /* A file or link stands where a directory must go, so the whole branch moves aside. */
        if (errno == ENOTDIR)
            part = path;
        if (!name_is_taken(errno) || number == MAX_NUMBER) {
            error_from_errno(saving->error ? NULL : &saving->error, errno,
                             "cannot save '%s' in '%s'", path, saving->folder);
            return;
        }
    }
}

gboolean result_image_is_file(const Result *result, const Image *image)
{
    for (guint i = 0; i < result->files->len; i++) {
        const OutputFile *file = result->files->pdata[i];

        if (file->data && g_bytes_equal(file->data, image->data))
            return TRUE;
    }
    return FALSE;
}

/* An interactive chart or an SVG image, which `images` does not have; or NULL. */
static const BundlePart *drawing_of(const OutputEvent *event)
{
    if (bundle_picture(event->bundle))
        return bundle_chart(event->bundle);
    return bundle_chart(event->bundle) ?: bundle_find(event->bundle, MIME_SVG);
}

guint result_count_charts(const Result *result)
{
    g_autoptr(GArray) events = outputs_list(result, FALSE);
    guint count = 0;

    for (guint i = 0; i < events->len; i++)
        count += drawing_of(&g_array_index(events, OutputEvent, i)) != NULL;
    for (guint i = 0; i < result->images->len; i++)
        count += !result_image_is_file(result, result->images->pdata[i]);
    return count;
}

/* Each page holds megabytes of JavaScript, so past a number of them a chart is saved as data. */
static void save_drawings(Saving *saving, const Result *result)
{
    g_autoptr(GArray) events = outputs_list(result, FALSE);

    for (guint i = 0, number = 0; i < events->len; i++) {
        const BundlePart *drawing = drawing_of(&g_array_index(events, OutputEvent, i));

        if (!drawing)
            continue;
        gboolean is_svg = g_str_has_prefix(drawing->mime_type, MIME_SVG);
        g_autoptr(GBytes) page =
            is_svg || number >= MAX_PAGES ? NULL : chart_page_new(result, drawing);
        const char *extension = is_svg ? "svg" : page ? "html" : "json";
        g_autofree char *name = g_strdup_printf("chart-%u.%s", ++number, extension);

        save(saving, name, page ?: drawing->content);
    }
}

gboolean result_save(const Result *result, const char *folder, gboolean overwrite, GPtrArray *saved,
                     GError **error)
{
    if (!result->files->len && !result_count_charts(result))
        return TRUE;
    auto_fd int folder_fd = g_mkdir_with_parents(folder, 0777) < 0
                                ? -1
                                : open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    g_autoptr(GHashTable) written = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Saving saving = { folder, folder_fd, overwrite, saved, written };

    if (folder_fd < 0)
        return error_from_errno(error, errno, "cannot save in '%s'", folder);
    for (guint i = 0; i < result->files->len; i++) {
        const OutputFile *file = result->files->pdata[i];

        if (file->data)
            save(&saving, file->path, file->data);
    }
    for (guint i = 0; i < result->images->len; i++) {
        const Image *image = result->images->pdata[i];
        const char *subtype = strrchr(image->mime_type, '/');
        g_autofree char *extension =
            g_strndup(subtype ? subtype + 1 : "png", subtype ? strcspn(subtype + 1, "+") : 3);
        g_autofree char *name = g_strdup_printf("figure-%u.%s", i + 1, extension);

        if (!result_image_is_file(result, image))
            save(&saving, name, image->data);
    }
    save_drawings(&saving, result);
    if (saving.error)
        g_propagate_error(error, saving.error);
    return !saving.error;
}
