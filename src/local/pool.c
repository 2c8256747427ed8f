#include "local/pool.h"

#include "local/host.h"
#include "local/learning.h"

enum {
    /* With no run for this long, a service counts as idle. */
    IDLE_MS = 2,
    /* The same while only long runs are going on. The forks that follow expose a hung template. */
    LULL_MS = 250,
};

struct Pool {
    PoolParts parts;
    Recipes *recipes;
    guint spares; /* of each recipe in demand; an idle service keeps twice as many */
    gboolean is_idle;
    gboolean expects_session; /* its template is to be built as soon as the foundation is ready */
    Timer *idle;
    guint load;
};

static Workload workload(const Pool *pool)
{
    return pool->parts.settings->workload;
}

/* Whether building a template now would take a core from nobody. */
static gboolean is_quiet(const Pool *pool)
{
    return workload(pool) != WORKLOAD_BATCH && !pool->load;
}

static void on_inits_changed(const char *failure, void *data)
{
    Pool *pool = data;

    for (guint i = 0; failure && i < pool->recipes->all->len; i++)
        subpool_fail(recipes_at(pool->recipes, i)->subpool, failure, FALSE);
    pool_parts_wake(&pool->parts);
}

/* While a model is still thinking of its first call. */
static void prepare_for_session(Pool *pool)
{
    g_auto(Demand) demand = { .session = &(SandboxSpec){ 0 } };

    pool->expects_session = FALSE;
    demand_read(&demand, pool->parts.settings, pool->recipes->catalog);
    learning_foresee(pool->recipes, &demand);
}

static void refill(void *data)
{
    Pool *pool = data;
    g_autoptr(GError) error = NULL;
    guint spares = pool->spares * (pool->is_idle ? 2 : 1), inits = 0;

    if (pool->expects_session &&
        recipes_at(pool->recipes, TEMPLATE_NOTEBOOK)->state == RECIPE_READY)
        prepare_for_session(pool);
    recipes_sweep(pool->recipes);
    for (guint i = 0; i < pool->recipes->all->len; i++) {
        const Recipe *recipe = recipes_at(pool->recipes, i);

        inits += subpool_refill(recipe->subpool, recipe->state == RECIPE_RETIRED ? 0 : spares);
    }
    if (!inits_provide(pool->parts.inits, inits, &error))
        on_inits_changed(error->message, pool);
    if (workload(pool) == WORKLOAD_SERVICE && !pool->load)
        timer_start(pool->idle, IDLE_MS);
}

/*
 * A fork takes a core from the run or the reply beside it, and a rehearsal halves the time of a
 * small run but doubles its work. So a service does both in its idle moments.
 */
static void on_idle(void *data)
{
    Pool *pool = data;

    if (!pool->is_idle)
        pool_parts_wake(&pool->parts);
    pool->is_idle = TRUE;
    for (guint i = 0; !pool->load && i < pool->recipes->all->len; i++) {
        /* One at a time, which leaves the other spares and cores to the next request. */
        if (subpool_rehearse(recipes_at(pool->recipes, i)->subpool)) {
            timer_start(pool->idle, IDLE_MS);
            return;
        }
    }
}

/* The best recipe whose packages have not changed. */
static Recipe *choose(Pool *pool, Demand *demand)
{
    for (;;) {
        Recipe *recipe = learning_choose(pool->recipes, demand);

        if (demand->checked_recipe == recipe->id || recipes_check(pool->recipes, recipe)) {
            demand->checked_recipe = recipe->id;
            return recipe;
        }
    }
}

gboolean pool_prepare(Pool *pool, Demand *demand)
{
    Recipes *recipes = pool->recipes;

    demand_read(demand, pool->parts.settings, recipes->catalog);
    /* A process that prepares nothing has one template, in which a guest does all by itself. */
    if (workload(pool) == WORKLOAD_ONCE ||
        (workload(pool) == WORKLOAD_SESSION && !(demand->kind & TEMPLATE_NOTEBOOK))) {
        demand->kind = 0;
        choose(pool, demand);
        return TRUE;
    }
    choose(pool, demand);
    recipes_found(recipes, demand->kind);
    if (recipes_at(recipes, demand->kind)->state == RECIPE_BUILDING)
        return FALSE;
    /* It was started for this session, which can as well begin without it. */
    if (workload(pool) == WORKLOAD_SESSION && !demand->job)
        return TRUE;
    return !learning_foresee(recipes, demand);
}

gboolean pool_has_better(Pool *pool, const Demand *demand, const Template *template)
{
    const Recipe *best = learning_choose(pool->recipes, demand);

    return best->kind == demand->kind && !replicas_have(best->replicas, template);
}

static GuestRequest *request(Pool *pool, Recipe *recipe, Template *template, Init *init,
                             GuestFunc callback, void *data)
{
    recipe->used_us = g_get_monotonic_time();
    pool->is_idle = FALSE;
    return subpool_request(recipe->subpool, template, init, callback, data);
}

GuestRequest *pool_request(Pool *pool, Demand *demand, Init *init, GuestFunc callback, void *data)
{
    Recipe *recipe = demand ? choose(pool, demand) : recipes_at(pool->recipes, 0);

    return request(pool, recipe, NULL, init, callback, data);
}

GuestRequest *pool_request_from(Pool *pool, Template *template, Init *init, GuestFunc callback,
                                void *data)
{
    return request(pool, recipes_at(pool->recipes, 0), template, init, callback, data);
}

void pool_learn(Pool *pool, Demand *demand, const Guest *guest)
{
    if (demand->modules && guest->report->cold_imports)
        learning_observe(pool->recipes, demand, guest->report->cold_imports, is_quiet(pool));
}

Pool *pool_new(const Settings *settings, Launcher *launcher, Callback warmed, void *data)
{
    guint at_once = MIN(settings->limits.jobs ?: host_cores(), host_cores());
    Pool *pool = g_new(Pool, 1);

    *pool = (Pool){ { settings, launcher, .template_bytes = g_rc_box_new0(gint64) } };
    if (settings->workload == WORKLOAD_BATCH || settings->workload == WORKLOAD_SERVICE)
        pool->spares = at_once;
    pool->parts.inits = inits_new(launcher, 4 * pool->spares + 1, on_inits_changed, pool);
    pool->parts.refill = timer_new(refill, pool);
    pool->idle = timer_new(on_idle, pool);
    pool->recipes = recipes_new(&pool->parts, warmed, data);

    /* Any failure here comes back with the first request. */
    subpool_expect_requests(recipes_at(pool->recipes, 0)->subpool);
    recipes_found(pool->recipes, 0);
    if ((pool->expects_session = settings->workload == WORKLOAD_SESSION))
        recipes_found(pool->recipes, TEMPLATE_NOTEBOOK);
    inits_provide(pool->parts.inits, 1, NULL);
    return pool;
}

void pool_free(Pool *pool)
{
    pool->spares = 0;
    pool->expects_session = FALSE;
    while (inits_are_busy(pool->parts.inits))
        loop_iterate();
    recipes_free(pool->recipes);
    inits_free(pool->parts.inits);
    timer_free(pool->parts.refill);
    timer_free(pool->idle);
    launcher_free(pool->parts.launcher, TRUE);
    g_rc_box_release(pool->parts.template_bytes);
    g_free(pool);
}

Inits *pool_inits(Pool *pool)
{
    return pool->parts.inits;
}

const Settings *pool_settings(const Pool *pool)
{
    return pool->parts.settings;
}

void pool_add_stats(const Pool *pool, BackendStats *stats)
{
    stats->running += pool->load;
    stats->templates_lost += pool->recipes->templates_lost;
    for (guint i = 0; i < pool->recipes->all->len; i++) {
        stats->ready += subpool_count_spares(recipes_at(pool->recipes, i)->subpool);
        stats->templates += replicas_count(recipes_at(pool->recipes, i)->replicas);
    }
}

gboolean pool_is_lost(const Pool *pool)
{
    return launcher_is_lost(pool->parts.launcher);
}

void pool_add_load(Pool *pool, int change)
{
    pool->load += change;
    pool->is_idle = FALSE;
    if (!pool->load)
        pool_parts_wake(&pool->parts);
    else if (workload(pool) == WORKLOAD_SERVICE)
        timer_start(pool->idle, LULL_MS);
}

guint pool_load(const Pool *pool)
{
    return pool->load;
}
