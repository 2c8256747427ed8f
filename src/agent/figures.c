#include "agent/figures.h"

#include <stdlib.h>

#define DIGITS "0123456789"

enum {
    MAX_NAMED = 8,
    MAX_COUNTING_NUMBER = 10,
};

typedef struct {
    const char *start, *end;
    double value; /* without its sign */
    double unit;  /* of its last digit */
} Figure;

/* `grouped` reads "1,234" as one figure. FALSE if there is no more at or after `figure->end`. */
static gboolean figure_next(Figure *figure, gboolean grouped)
{
    const char *next = figure->start = strpbrk(figure->end, DIGITS);
    g_autoptr(GString) digits = g_string_new(NULL);

    if (!next)
        return FALSE;
    for (; g_ascii_isdigit(*next) || (grouped && *next == ',' && strspn(next + 1, DIGITS) == 3);
         next++) {
        if (*next != ',')
            g_string_append_c(digits, *next);
    }
    gsize decimals = *next == '.' ? strspn(next + 1, DIGITS) : 0;
    long exponent = 0;

    g_string_append_len(digits, next + 1, decimals);
    figure->end = decimals ? next + 1 + decimals : next;
    if (g_ascii_tolower(*figure->end) == 'e' && !g_ascii_isspace(figure->end[1])) {
        char *after;

        exponent = strtol(figure->end + 1, &after, 10);
        figure->end = after == figure->end + 1 ? figure->end : after;
    }
    g_autofree char *unit = g_strdup_printf("1e%ld", CLAMP(exponent, -999, 999) - (long)decimals);

    figure->unit = g_ascii_strtod(unit, NULL);
    figure->value = g_ascii_strtod(g_string_append(digits, unit + 1)->str, NULL);
    return TRUE;
}

static int compare_values(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Sorted. A comma may group digits or end a CSV field, so both readings count. */
static GArray *values_new(const char *const *sources)
{
    GArray *values = g_array_new(FALSE, FALSE, sizeof(double));

    for (; *sources; sources++) {
        for (int grouped = 0; grouped < 2; grouped++) {
            for (Figure figure = { .end = *sources }; figure_next(&figure, grouped);)
                g_array_append_val(values, figure.value);
        }
    }
    g_array_sort(values, compare_values);
    return values;
}

/* Whether some value, rounded to `unit`, gives `value`. */
static gboolean values_round_to(const GArray *values, double value, double unit)
{
    double margin = unit * 0.5001;
    guint low = 0, high = values->len;

    while (low < high) {
        guint middle = low + (high - low) / 2;

        if (g_array_index(values, double, middle) < value - margin)
            low = middle + 1;
        else
            high = middle;
    }
    return low < values->len && g_array_index(values, double, low) <= value + margin;
}

static gboolean is_supported(const Figure *figure, const GArray *values)
{
    static const struct {
        const char *suffix;
        double scale;
    } scales[] = {
        { "", 1 },           { "%", 0.01 },        { " %", 0.01 }, { " percent", 0.01 },
        { "k", 1e3 },        { " thousand", 1e3 }, { "M", 1e6 },   { " million", 1e6 },
        { " billion", 1e9 },
    };

    for (gsize i = 0; i < G_N_ELEMENTS(scales); i++) {
        if (strncmp(figure->end, scales[i].suffix, strlen(scales[i].suffix)) == 0 &&
            values_round_to(values, figure->value * scales[i].scale,
                            figure->unit * scales[i].scale))
            return TRUE;
    }
    return figure->unit == 1 && figure->value <= MAX_COUNTING_NUMBER;
}

char *figures_unsupported(const char *prose, const char *const *sources)
{
    g_autoptr(GArray) values = values_new(sources);
    g_auto(GStrv) named = g_new0(char *, MAX_NAMED + 1);
    guint count = 0;

    for (Figure figure = { .end = prose }; count < MAX_NAMED && figure_next(&figure, TRUE);) {
        g_autofree char *text = g_strndup(figure.start, figure.end - figure.start);

        if (!is_supported(&figure, values) && !g_strv_contains((const char **)named, text))
            named[count++] = g_steal_pointer(&text);
    }
    return count ? g_strjoinv(", ", named) : NULL;
}
