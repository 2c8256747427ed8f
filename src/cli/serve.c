#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/model_options.h"
#include "cli/tenant.h"
#include "cli/tenants.h"
#include "core/error.h"
#include "core/log.h"
#include "core/variable.h"
#include "dialects/dialects.h"
#include "dialects/metrics.h"
#include "http/server.h"
#include "service/state_dir.h"

enum {
    TOKEN_DIGITS = 48,
};

#define FIELD(name) G_STRUCT_OFFSET(ServeOptions, name)

static const Option serve_options[] = {
    { "listen", OPTION_STRING, FIELD(listen), "ADDRESS", "127.0.0.1:8080",
      "HOST:PORT, where port 0 is any free one, or unix:PATH" },
    { "allow-host", OPTION_NAMES, FIELD(http.allowed_hosts), "NAMES", NULL,
      "names that clients reach this server by; '*' stands for any text" },
    { "allow-origin", OPTION_NAMES, FIELD(http.allowed_origins), "ORIGINS", NULL,
      "values of the Origin header to accept" },
    { "no-auth", OPTION_FLAG, FIELD(no_auth), NULL, NULL,
      "let anybody who can connect run code, without CINDERBOX_TOKEN" },
    { "tenants", OPTION_STRING, FIELD(tenants_file), "FILE", NULL,
      "an INI file that gives each tenant a token and limits; SIGHUP reads it again" },
    { "tls-cert", OPTION_STRING, FIELD(http.tls_cert), "FILE", NULL,
      "serve HTTPS with this PEM certificate chain" },
    { "tls-key", OPTION_STRING, FIELD(http.tls_key), "FILE", NULL, "and this PEM key" },
    { "user", OPTION_STRING, FIELD(user), "NAME", "nobody", "who to become if started as root" },
    { "max-sessions", OPTION_COUNT, FIELD(max_sessions), "N", "256", "sessions awake at once" },
    { "idle", OPTION_SECONDS, FIELD(idle_ms), "SECONDS", "20m",
      "end a session or a snapshot that is unused for this long" },
    { "max-snapshots", OPTION_COUNT, FIELD(max_snapshots), "N", "256", "snapshots kept at once" },
    { "snapshot-memory", OPTION_SIZE, FIELD(snapshot_bytes), "SIZE", "4G",
      "memory of all snapshots together" },
    { "state", OPTION_STRING, FIELD(state.path), "DIR", NULL,
      "let idle sessions sleep here, and keep their files across a restart" },
    { "sleep-after", OPTION_SECONDS, FIELD(state.sleep_after_ms), "SECONDS", "1m",
      "with --state, how long a session is idle before it sleeps" },
    { "state-expiry", OPTION_SECONDS, FIELD(state.expiry_ms), "SECONDS", "168h",
      "with --state, end a session that is unused for this long" },
    { "state-size", OPTION_SIZE, FIELD(state.max_bytes), "SIZE", "32G",
      "the most that is kept there" },
    { "state-sessions", OPTION_COUNT, FIELD(state.max_sessions), "N", "100000",
      "with --state, sessions open at once, asleep or awake" },
    { "max-connections", OPTION_COUNT, FIELD(http.max_connections), "N", "2048",
      "clients connected at once" },
    { "client-timeout", OPTION_SECONDS, FIELD(http.client_timeout_ms), "SECONDS", "75",
      "drop a client that is idle or stalls for this long" },
    { "drain", OPTION_SECONDS, FIELD(drain_ms), "SECONDS", "25",
      "how long requests in progress may go on after SIGTERM" },
    { "exit-with-stdin", OPTION_FLAG, FIELD(exit_with_stdin), NULL, NULL,
      "exit at once when stdin closes, as it does when the parent dies" },
    MODEL_OPTIONS(FIELD(model)),
    { "max-turns", OPTION_COUNT, FIELD(max_turns), "N", "16",
      "replies of the model in one response, the last of which cannot run code" },
    { NULL },
};

typedef struct {
    Server *server;
    gint64 drain_ms;
    Timer *deadline;
    gboolean stopped;
} Lifetime;

static gboolean must_reload;

static void stop(void *lifetime)
{
    ((Lifetime *)lifetime)->stopped = TRUE;
}

static void on_signal(int signo, void *data)
{
    Lifetime *lifetime = data;

    if (lifetime->stopped || timer_is_running(lifetime->deadline)) {
        stop(lifetime);
        return;
    }
    timer_start(lifetime->deadline, lifetime->drain_ms);
    server_drain(lifetime->server, stop, lifetime);
}

static void on_hang_up(int signo, void *unused)
{
    must_reload = TRUE;
}

static void on_stdin(guint32 events, void *lifetime)
{
    char ignored[512];

    if (read(STDIN_FILENO, ignored, sizeof ignored) <= 0)
        stop(lifetime);
}

static void serve_until_stopped(Server *server, Tenants *tenants, const ServeOptions *options)
{
    static Lifetime lifetime; /* signals still arrive while the back end closes */
    Watch *parent =
        options->exit_with_stdin ? watch_new(STDIN_FILENO, EPOLLIN, on_stdin, &lifetime) : NULL;

    lifetime = (Lifetime){ server, options->drain_ms, timer_new(stop, &lifetime) };
    cli_on_stop_signals(on_signal, &lifetime);
    if (tenants)
        loop_on_signal(SIGHUP, on_hang_up, NULL); /* again, as it is among the stop signals */
    /* Only now may the parent learn that we are listening, and send a signal. */
    fflush(stdout);
    while (!lifetime.stopped) {
        /* Here and not in the handler, since it runs the loop itself. */
        if (must_reload) {
            must_reload = FALSE;
            tenants_reload(tenants);
        } else {
            loop_iterate();
        }
    }
    watch_free(parent);
    timer_free(lifetime.deadline);
}

static gboolean give_up_root(const char *name, GError **error)
{
    if (geteuid() != 0)
        return TRUE;
    const struct passwd *user = getpwnam(name);

    if (!user)
        return error_set(error, ERROR_INVALID, "there is no user '%s' to become (--user)", name);
    if (user->pw_uid != 0 &&
        (setgroups(0, NULL) < 0 || setgid(user->pw_gid) < 0 || setuid(user->pw_uid) < 0))
        return error_from_errno(error, errno, "cannot give up root for '%s' (--user)", name);
    return TRUE;
}

/* Before root is given up: the new user may be unable to make the directory, or to reach it. */
static gboolean claim_state(ServeOptions *options, GError **error)
{
    StateOptions *state = &options->state;
    const struct passwd *user = state->path && geteuid() == 0 ? getpwnam(options->user) : NULL;

    if (!state->path)
        return TRUE;
    if (geteuid() == 0 && !user)
        return give_up_root(options->user, error); /* which says that there is no such user */
    state->fd = state_dir_claim(state->path, user ? user->pw_uid : geteuid(),
                                user ? user->pw_gid : 0, error);
    return state->fd >= 0;
}

static void announce(const Listener *listener, const ServeOptions *options, const char *new_token)
{
    const char *scheme = listener->socket_path    ? ""
                         : options->http.tls_cert ? "https://"
                                                  : "http://";

    if (!listener->is_local && options->no_auth)
        log_event(LOG_WARNING, NULL, "open_to_all", "anybody who can reach %s may run code",
                  listener->address);
    printf("listening on %s%s\n", scheme, listener->address);
    if (new_token)
        printf("token: %s\n", new_token);
}

/* OPENAI_BASE_URL may have been set for another program, so it cannot stop the server. */
static gboolean open_model(const ModelOptions *options, Model **model, GError **error)
{
    g_autoptr(GError) ignored = NULL;
    gboolean opened = model_open(options, model, options->url ? error : &ignored);

    if (ignored)
        log_event(LOG_WARNING, NULL, "no_model", "%s", ignored->message);
    else if (*model)
        log_event(LOG_INFO, NULL, "model_server", "%s", (*model)->endpoint);
    return opened || ignored;
}

/* `config` has no path without --tenants. `new_token` is its token, if that was made up. */
static gboolean serve(const TenantsFile *config, const Model *model, const char *new_token,
                      GError **error)
{
    const ServeOptions *options = config->options;
    const ServerConfig server_config = { &options->http, options->no_auth, dialects,
                                         metrics_count_request };
    Listener *listener = listener_new(options->listen, error);
    g_autoptr(Server) server = listener ? server_new(&server_config, listener, error) : NULL;
    Service *service = server ? service_open(config->settings, error) : NULL;
    g_autoptr(Tenant) own = service ? tenant_new(service, options, model) : NULL;
    g_autoptr(Tenants) tenants = own && config->path ? tenants_open(config, model, error) : NULL;

    if (!own || (config->path && !tenants) || !give_up_root(options->user, error) ||
        !tenant_serve(own, server, config->operators_token, error) ||
        !tenant_prove_code_runs(own, error) ||
        (tenants && !tenants_serve(tenants, server, error)) || !server_start(server, error))
        return FALSE;
    own->context.tenants = tenants ? tenants_contexts(tenants) : NULL;
    announce(listener, options, new_token);
    serve_until_stopped(server, tenants, options);
    server_stop(server);
    own->context.tenants = NULL;
    return TRUE;
}

static int serve_main(const Settings *settings, const void *data, char **operands)
{
    ServeOptions options = *(const ServeOptions *)data;
    g_autofree char *given_token = variable_get("CINDERBOX_TOKEN");
    g_autofree char *new_token = given_token || options.no_auth || options.tenants_file
                                     ? NULL
                                     : text_random("", TOKEN_DIGITS);
    const TenantsFile config = { options.tenants_file, settings, &options, serve_options, options.no_auth ? NULL : given_token ?: new_token };
    g_autoptr(Model) model = NULL;
    g_autoptr(GError) error = NULL;

    if (options.no_auth && options.tenants_file)
        return cli_fail(
            EXIT_USAGE,
            "--tenants tells tenants apart by their tokens, so it cannot go with --no-auth");
    if (options.tenants_file)
        loop_on_signal(SIGHUP, on_hang_up, NULL);
    if (!claim_state(&options, &error) || !state_options_check(&options.state, settings, &error) ||
        !open_model(&options.model, &model, &error) || !serve(&config, model, new_token, &error))
        return cli_report(error);
    return EXIT_SUCCESS;
}

const Command serve_command = {
    .name = "serve",
    .summary = "Run programs and sessions for HTTP and MCP clients",
    .examples = "CINDERBOX_TOKEN=$(openssl rand -hex 24) cinderbox serve\n"
                "cinderbox serve --listen unix:/run/cinderbox.sock --log-json\n"
                "cinderbox serve --listen 0.0.0.0:8443 --allow-host box.internal \\\n"
                "    --tls-cert cert.pem --tls-key key.pem",
    .options = serve_options,
    .options_size = sizeof(ServeOptions),
    .fallbacks = (const char *const[]){ "log-level=info", NULL },
    .workload = WORKLOAD_SERVICE,
    .main = serve_main,
};
