/* Guests, forked and confined ahead of demand, from templates that suit the programs. */
#pragma once

#include "local/demand.h"
#include "local/subpool.h"

typedef struct Pool Pool;

/* Takes `launcher`. `warmed` is called whenever pool_prepare() may have a new answer. */
Pool *pool_new(const Settings *settings, Launcher *launcher, Callback warmed, void *data);
/* Every request must be over and every guest freed. Runs the loop until its own work is done. */
void pool_free(Pool *pool);

/* Reads the demand. FALSE while a template is starting that is worth waiting for. */
gboolean pool_prepare(Pool *pool, Demand *demand);
/* For a prepared demand: whether another template would now serve it better than this one. */
gboolean pool_has_better(Pool *pool, const Demand *demand, const Template *template);
/*
 * A guest in an empty sandbox, or else in `init`. `demand` is a prepared one, or NULL if no Python
 * will run. The callback comes from the loop.
 */
GuestRequest *pool_request(Pool *pool, Demand *demand, Init *init, GuestFunc callback, void *data);
/* The same, but a fork of that very template, even if the pool has since retired it. */
GuestRequest *pool_request_from(Pool *pool, Template *template, Init *init, GuestFunc callback,
                                void *data);
/* After a task: learns from what the guest had to import, if the demand has been prepared. */
void pool_learn(Pool *pool, Demand *demand, const Guest *guest);

Inits *pool_inits(Pool *pool);
const Settings *pool_settings(const Pool *pool);
void pool_add_stats(const Pool *pool, BackendStats *stats);
gboolean pool_is_lost(const Pool *pool);

/* Guests at work. The pool rehearses only while there are none. */
void pool_add_load(Pool *pool, int change);
guint pool_load(const Pool *pool);
