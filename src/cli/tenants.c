#include "cli/tenants.h"

#include "cli/steward.h"
#include "cli/tenant.h"
#include "core/log.h"

typedef struct {
    Section *section;
    Tenant *tenant;
} Member;

struct Tenants {
    const TenantsFile *file;
    const Model *model;
    Steward *steward;
    Server *server;
    GPtrArray *members;  /* that are being served */
    GPtrArray *contexts; /* of those */

    /* While the file is being loaded. */
    GPtrArray *sections;
    GPtrArray *newcomers; /* of Member: new tenants, and those that must start again */
};

static void member_free(void *data)
{
    g_autofree Member *member = data;

    tenant_free(member->tenant);
    section_unref(member->section);
}

static Member *member_named(const GPtrArray *members, const char *name)
{
    for (guint i = 0; i < members->len; i++) {
        if (((Member *)members->pdata[i])->section->settings.tenant == name)
            return members->pdata[i];
    }
    return NULL;
}

static const Section *section_named(const GPtrArray *sections, const char *name)
{
    for (guint i = 0; i < sections->len; i++) {
        if (((Section *)sections->pdata[i])->settings.tenant == name)
            return sections->pdata[i];
    }
    return NULL;
}

static gboolean blame(const Section *section, GError **error)
{
    g_prefix_error(error, "the tenant '%s': ", section->settings.tenant);
    return FALSE;
}

static gboolean open_newcomers(Tenants *self, GError **error)
{
    self->sections = steward_read(self->steward, error);
    for (guint i = 0; self->sections && i < self->sections->len; i++) {
        Section *section = self->sections->pdata[i];
        const Member *present = member_named(self->members, section->settings.tenant);

        if (present && !section_needs_restart(self->file, present->section, section) &&
            !service_stats(present->tenant->context.service).is_lost)
            continue;
        Service *service = steward_open_service(self->steward, section, error);

        if (!service)
            return blame(section, error);
        Member member = { section_ref(section),
                          tenant_new(service, &section->options, self->model) };

        g_ptr_array_add(self->newcomers, g_memdup2(&member, sizeof member));
    }
    return self->sections != NULL;
}

static gboolean prove_newcomers(Tenants *self, GError **error)
{
    for (guint i = 0; i < self->newcomers->len; i++) {
        const Member *member = self->newcomers->pdata[i];

        if (!tenant_prove_code_runs(member->tenant, error))
            return blame(member->section, error);
    }
    return TRUE;
}

static char *reason_to_stop(const Tenants *self, const Member *member, const Section *newer)
{
    if (!newer)
        return g_strdup("its section is gone");
    const char *changed = section_needs_restart(self->file, member->section, newer);

    return changed ? g_strconcat(changed, " has changed", NULL) : g_strdup("its launcher is gone");
}

/*
 * Changes every token before the loop runs again, so that no request meets some of the old ones and
 * some of the new. Returns the members that have to go.
 */
static GPtrArray *update_members(Tenants *self)
{
    GPtrArray *leavers = g_ptr_array_new_with_free_func(member_free);

    for (guint i = self->members->len; i-- > 0;) {
        Member *member = self->members->pdata[i];
        const Section *newer = section_named(self->sections, member->section->settings.tenant);
        gboolean stays = newer && !member_named(self->newcomers, newer->settings.tenant);
        LOG_AS(member->section->settings.tenant);

        if (stays)
            section_update(member->section, newer);
        tenant_update(member->tenant, newer ? newer->token : NULL);
        if (stays)
            continue;
        g_autofree char *reason = reason_to_stop(self, member, newer);

        log_event(LOG_WARNING, NULL, "tenant_stopped", "%s, so its %u sessions are closed", reason,
                  sessions_count(member->tenant->context.sessions));
        account_stop(member->tenant->account);
        g_ptr_array_remove(self->contexts, &member->tenant->context);
        g_ptr_array_add(leavers, g_ptr_array_steal_index(self->members, i));
    }
    return leavers;
}

/*
 * One that cannot be served, for its part of --state, keeps nobody else from it. `error` gets the
 * first failure. If it is NULL, each is logged.
 */
static gboolean serve_newcomers(Tenants *self, GError **error)
{
    g_autoptr(GPtrArray) leavers = update_members(self);
    gboolean served_all = TRUE;

    for (guint i = 0; i < leavers->len; i++)
        tenant_stop(((Member *)leavers->pdata[i])->tenant);
    while (self->newcomers->len) {
        Member *member = g_ptr_array_steal_index(self->newcomers, 0);
        g_autoptr(GError) failure = NULL;

        if (tenant_serve(member->tenant, self->server, member->section->token, &failure)) {
            g_ptr_array_add(self->members, member);
            g_ptr_array_add(self->contexts, &member->tenant->context);
            continue;
        }
        served_all = blame(member->section, &failure);
        g_ptr_array_add(leavers, member);
        if (!error)
            log_event(LOG_ERROR, NULL, "tenant_failed", "%s; it is not served", failure->message);
        else if (!*error)
            *error = g_steal_pointer(&failure);
    }
    return served_all;
}

static void end_loading(Tenants *self)
{
    g_ptr_array_set_size(self->newcomers, 0);
    g_clear_pointer(&self->sections, g_ptr_array_unref);
}

Tenants *tenants_open(const TenantsFile *file, const Model *model, GError **error)
{
    g_autoptr(Tenants) self = g_new(Tenants, 1);

    *self = (Tenants){ file,
                       model,
                       steward_new(file, error),
                       .members = g_ptr_array_new_with_free_func(member_free),
                       .contexts = g_ptr_array_new(),
                       .newcomers = g_ptr_array_new_with_free_func(member_free) };
    return self->steward && open_newcomers(self, error) ? g_steal_pointer(&self) : NULL;
}

gboolean tenants_serve(Tenants *self, Server *server, GError **error)
{
    self->server = server;
    gboolean served = prove_newcomers(self, error) && serve_newcomers(self, error);

    end_loading(self);
    return served;
}

void tenants_reload(Tenants *self)
{
    g_autoptr(GError) error = NULL;
    gboolean is_good = open_newcomers(self, &error) && prove_newcomers(self, &error);
    gboolean served = is_good && serve_newcomers(self, NULL);

    end_loading(self);
    if (served)
        log_event(LOG_INFO, NULL, "tenants_loaded", "%u from %s", self->members->len,
                  self->file->path);
    else if (!is_good)
        log_event(LOG_ERROR, NULL, "tenants_kept", "%s; the tenants stay as they were",
                  error->message);
}

void tenants_free(Tenants *self)
{
    if (!self)
        return;
    end_loading(self);
    g_ptr_array_set_size(self->contexts, 0);
    g_ptr_array_unref(self->members);
    g_ptr_array_unref(self->newcomers);
    g_ptr_array_unref(self->contexts);
    steward_free(self->steward);
    g_free(self);
}

const GPtrArray *tenants_contexts(const Tenants *self)
{
    return self->contexts;
}
