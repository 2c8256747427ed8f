/*
 * Most of a short run is page faults: every page that a fork writes to is copied, and every page of
 * code that it executes is mapped again. This arranges a template's memory so that there are few.
 */
#pragma once

/* In a warm template, once no more Python will run in it. It changes only speed. */
void pages_arrange(void);
