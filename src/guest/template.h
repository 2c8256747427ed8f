/* The life of a template: it imports its modules, and from then on only forks and reaps. */
#pragma once

/* sys.argv holds the module's path, "warm" or "cold", and the modules to import. */
__attribute__((noreturn)) void template_main(void);
