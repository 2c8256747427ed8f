#include "cli/help.h"

#include "cli/options.h"

enum {
    HELP_COLUMN = 26,
};

void help_print_overview(FILE *out, const Command *const *commands)
{
    fputs("cinderbox runs Python that a model wrote in a private, single-use sandbox.\n\n"
          "Usage: cinderbox COMMAND [OPTION]...\n\nCommands:\n",
          out);
    for (; *commands; commands++)
        fprintf(out, "  %-8s %s\n", (*commands)->name, (*commands)->summary);
    fputs("\nMore:\n"
          "  cinderbox COMMAND --help              its options and examples\n"
          "  cinderbox --generate man|bash|fish    the man page, or completions for a shell\n"
          "  cinderbox --version\n",
          out);
}

static void print_options(const char *title, const Command *command, const Option *options)
{
    if (options)
        printf("\n%s:\n", title);
    for (const Option *option = options; option && option->name; option++) {
        const char *fallback = option_fallback(command, option);
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("  ");

        width += printf("--%s %s", option->name, option->metavar ?: "");
        if (width >= HELP_COLUMN)
            printf("\n%*s%s", HELP_COLUMN, "", option->help);
        else
            printf("%*s%s", HELP_COLUMN - width, "", option->help);
        if (fallback)
            printf(" (default: %s)", fallback);
        putchar('\n');
    }
}

void help_print_command(const Command *command)
{
    g_auto(GStrv) examples = g_strsplit(command->examples, "\n", -1);

    printf("Usage: cinderbox %s [OPTION]... %s\n%s.\n\nExamples:\n", command->name,
           command->operands ?: "", command->summary);
    for (char **line = examples; *line; line++)
        printf("  %s\n", *line);
    print_options("Options", command, command->options);
    print_options("Common options", command, common_options);
    puts("\nEvery option is also an environment variable: --max-output is CINDERBOX_MAX_OUTPUT.");
}
