#include "cli/manual.h"

#include <stdio.h>

#include "cli/options.h"

/* The end of a line of fish. */
static void print_description(const char *text)
{
    fputs(" -d '", stdout);
    for (; *text; text++)
        printf("%s%c", strchr("'\\", *text) ? "\\" : "", *text);
    puts("'");
}

static void print_roff(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    for (; *text; text++) {
        const char *escape = *text == '-'    ? "\\-"
                             : *text == '\\' ? "\\e"
                             : *text == '\'' ? "\\(aq"
                                             : NULL;

        if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
    }
    fputs(after, stdout);
}

static void print_man_options(const Command *command, const Option *option)
{
    for (; option && option->name; option++) {
        const char *fallback = command ? option_fallback(command, option) : option->fallback;

        puts(".TP");
        if (option->letter)
            printf("\\fB\\-%c\\fR, ", option->letter);
        print_roff("\\fB\\-\\-", option->name, "\\fR");
        print_roff(" \\fI", option->metavar ?: "", "\\fR\n");
        print_roff("\\&", option->help, "");
        print_roff(fallback ? " (default: " : "", fallback ?: "", fallback ? ")\n" : "\n");
    }
}

static void print_man(const Command *const *commands)
{
    puts(".TH CINDERBOX 1 \"\" \"cinderbox " CINDERBOX_VERSION "\"\n"
         ".SH NAME\ncinderbox \\- run Python that a model wrote in a private, single-use sandbox\n"
         ".SH SYNOPSIS\n.B cinderbox\n.I COMMAND\n.RI [ OPTION ]...\n.SH COMMANDS");
    for (; *commands; commands++) {
        const Command *command = *commands;

        printf(".SS cinderbox %s", command->name);
        print_roff(" ", command->operands ?: "", "\n");
        print_roff("", command->summary, ".\n");
        print_roff(".PP\n.EX\n", command->examples, "\n.EE\n");
        print_man_options(command, command->options);
    }
    puts(".SH COMMON OPTIONS");
    print_man_options(NULL, common_options);
    puts(".SH ENVIRONMENT\nEvery option is also a variable:\n.B \\-\\-max\\-output\nis\n"
         ".BR CINDERBOX_MAX_OUTPUT .\n.B NO_COLOR\nturns colours off.\n"
         ".SH EXIT STATUS\n.B run\nexits with the program's status, or 128 plus its signal. "
         "Otherwise: "
         "1, the code was rejected or a check failed; 2, wrong usage; 124, a timeout; "
         "125, no sandbox or back end was available.");
}

static void print_bash_words(const Option *option)
{
    for (; option && option->name; option++)
        printf(" --%s", option->name);
}

static void print_bash_choices(const Option *option)
{
    for (; option && option->name; option++) {
        g_autofree char *words = g_strdelimit(g_strdup(option->metavar ?: ""), "|", ' ');

        if (option->type == OPTION_CHOICE)
            printf("    [[ $3 == --%s ]] && words='%s'\n", option->name, words);
    }
}

static void print_bash(const Command *const *commands)
{
    printf("_cinderbox() {\n    local words=\n    ((COMP_CWORD == 1)) && words='--help --version");
    for (const Command *const *command = commands; *command; command++)
        printf(" %s", (*command)->name);
    puts("'");
    for (const Command *const *command = commands; *command; command++) {
        printf("    [[ ${COMP_WORDS[1]} == %s && $2 == -* ]] && words='", (*command)->name);
        print_bash_words((*command)->options);
        print_bash_words(common_options);
        puts("'");
        print_bash_choices((*command)->options);
    }
    print_bash_choices(common_options);
    puts("    COMPREPLY=($(compgen -W \"$words\" -- \"$2\"))\n}\ncomplete -o default -F _cinderbox "
         "cinderbox");
}

static void print_fish_options(const char *condition, const Option *option)
{
    for (; option && option->name; option++) {
        g_autofree char *words = g_strdelimit(g_strdup(option->metavar ?: ""), "|", ' ');

        printf("complete -c cinderbox -n '%s' -l %s", condition, option->name);
        if (option->type == OPTION_CHOICE)
            printf(" -x -a '%s'", words);
        else if (option->type != OPTION_FLAG)
            printf(" -r");
        print_description(option->help);
    }
}

static void print_fish(const Command *const *commands)
{
    for (; *commands; commands++) {
        g_autofree char *condition =
            g_strconcat("__fish_seen_subcommand_from ", (*commands)->name, NULL);

        printf("complete -c cinderbox -n __fish_use_subcommand -f -a %s", (*commands)->name);
        print_description((*commands)->summary);
        print_fish_options(condition, (*commands)->options);
    }
    print_fish_options("not __fish_use_subcommand", common_options);
}

int manual_print(const char *format, const Command *const *commands)
{
    if (g_strcmp0(format, "man") == 0)
        print_man(commands);
    else if (g_strcmp0(format, "bash") == 0)
        print_bash(commands);
    else if (g_strcmp0(format, "fish") == 0)
        print_fish(commands);
    else
        return cli_fail(EXIT_USAGE, "--generate takes man, bash or fish");
    return EXIT_SUCCESS;
}
