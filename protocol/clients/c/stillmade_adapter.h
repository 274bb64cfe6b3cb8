/* Answers a StillMade session's requests from inside an application's own event loop. It is C99 and
 * C++, and needs only the C library.
 *
 *     static const char *save(const stillmade_adapter_request *request, void *document) {
 *         return write_document(document, request->files[0].path) ? NULL : "the disk is full";
 *     }
 *
 *     static stillmade_adapter adapter;
 *     stillmade_adapter_init(&adapter, save, export_picture, document);
 *     stillmade_adapter_poll(&adapter);      // from a timer, about every 50 ms
 *
 * The worker also asks for a checkpoint by itself whenever the editor pauses, so that handler must
 * not disturb the application. Outside a session, every function here does nothing.
 */
#ifndef STILLMADE_ADAPTER_H
#define STILLMADE_ADAPTER_H

#include <dirent.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define STILLMADE_ADAPTER_CHANNEL "/run/stillmade-adapter/"
#define STILLMADE_ADAPTER_WORK "/work/"

enum {
    STILLMADE_ADAPTER_MAX_FILES = 64,
    STILLMADE_ADAPTER_MAX_REQUEST_BYTES = 32 << 10,
    /* Even with every byte escaped, a reply stays within its 8 KiB. */
    STILLMADE_ADAPTER_MAX_MESSAGE_BYTES = 1000,
    /* If no request has come for this long, the worker is not going to end the process. */
    STILLMADE_ADAPTER_CLOSE_PATIENCE_MILLISECONDS = 10000
};

typedef struct {
    /* An absolute path, whose folder exists. */
    const char *path;
    /* These two are empty for a document. */
    const char *port;
    const char *mime_type;
} stillmade_adapter_file;

/* A request and its strings last until the handler returns. */
typedef struct {
    /* The export's name, which is empty for a checkpoint. */
    const char *operation;
    bool is_recovery_point;
    /* The documents or outputs to write. */
    size_t file_count;
    stillmade_adapter_file files[STILLMADE_ADAPTER_MAX_FILES];
} stillmade_adapter_request;

/* Returns NULL once every file is complete, and otherwise says in UTF-8 what went wrong. */
typedef const char *(*stillmade_adapter_handler)(const stillmade_adapter_request *request,
                                                 void *data);

/* Its members are private. */
typedef struct {
    stillmade_adapter_handler checkpoint, execute;
    void *data;
    bool has_started, is_handling;
    char context[1024], request_id[64];
    char request[STILLMADE_ADAPTER_MAX_REQUEST_BYTES + 1];
    /* A decoded string is shorter than its JSON, but each path gains a prefix. */
    char strings[STILLMADE_ADAPTER_MAX_REQUEST_BYTES + 16 * (STILLMADE_ADAPTER_MAX_FILES + 1)];
    size_t strings_used;
} stillmade_adapter;

/* Names that end with an underscore are private. The worker writes the JSON that they read, without
 * spaces, so they check only enough to stay within the text. */

static inline bool stillmade_adapter_read_(const char *path, char *text, size_t size) {
    FILE *file = fopen(path, "re");
    if (!file) return false;
    text[fread(text, 1, size - 1, file)] = '\0';
    fclose(file);
    return text[0] == '{';
}

/* Returns the comma, colon or closing bracket that follows a value or a key. */
static inline const char *stillmade_adapter_skip_(const char *at) {
    int depth = 0;
    bool is_quoted = false;
    for (; *at; at++) {
        if (*at == '\\' && at[1]) at++;
        else if (*at == '"') is_quoted = !is_quoted;
        else if (is_quoted) continue;
        else if (depth == 0 && strchr(",:]}", *at)) break;
        else if (*at == '[' || *at == '{') depth++;
        else if (*at == ']' || *at == '}') depth--;
    }
    return at;
}

/* Returns the value of an object's own member, or an empty text. */
static inline const char *stillmade_adapter_member_(const char *at, const char *key) {
    size_t length = strlen(key);
    while ((*at == '{' || *at == ',') && at[1] == '"') {
        const char *colon = stillmade_adapter_skip_(at + 1);
        if (*colon != ':') break;
        if ((size_t)(colon - at) == length + 3 && !strncmp(at + 2, key, length)) return colon + 1;
        at = stillmade_adapter_skip_(colon + 1);
    }
    return "";
}

static inline const char *stillmade_adapter_string_(stillmade_adapter *adapter, const char *prefix,
                                                    const char *at) {
    static const char escapes[] = "b\bf\fn\nr\rt\t";
    char *text = adapter->strings + adapter->strings_used, *end = text + strlen(prefix);
    if (*at != '"') return "";
    memcpy(text, prefix, strlen(prefix));
    for (at++; *at && *at != '"'; at++) {
        const char *escape;
        if (*at != '\\' || !at[1]) {
            *end++ = *at;
        } else if (*++at == 'u' && strlen(at) > 4) {
            /* The worker writes only control characters in this way. */
            char digits[3] = {at[3], at[4], '\0'};
            *end++ = (char)strtol(digits, NULL, 16);
            at += 4;
        } else {
            escape = strchr(escapes, *at);
            *end++ = escape ? escape[1] : *at;
        }
    }
    *end++ = '\0';
    adapter->strings_used += (size_t)(end - text);
    return text;
}

static inline void stillmade_adapter_send_(const char *path, const char *message) {
    struct sockaddr_un address;
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (connection < 0) return;
    memset(&address, 0, sizeof address);
    address.sun_family = AF_UNIX;
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    if (connect(connection, (struct sockaddr *)&address, sizeof address) == 0)
        send(connection, message, strlen(message), MSG_NOSIGNAL);
    close(connection);
}

static inline void stillmade_adapter_reply_(const stillmade_adapter *adapter, const char *phase,
                                            const char *message) {
    char reply[8 << 10], *end = reply;
    /* A reply starts with the context's own members. */
    end += sprintf(end, "%.*s,\"requestId\":\"%s\",\"phase\":\"%s\"",
                   (int)(strrchr(adapter->context, '}') - adapter->context), adapter->context,
                   adapter->request_id, phase);
    if (message) {
        size_t index, length = strlen(message);
        if (length > STILLMADE_ADAPTER_MAX_MESSAGE_BYTES) {
            /* A cut within a character would make the reply invalid. */
            length = STILLMADE_ADAPTER_MAX_MESSAGE_BYTES;
            while (length > 0 && (message[length] & 0xC0) == 0x80) length--;
        }
        end += sprintf(end, ",\"message\":\"");
        for (index = 0; index < length; index++) {
            unsigned byte = (unsigned char)message[index];
            if (byte < 0x20 || byte == '"' || byte == '\\') end += sprintf(end, "\\u%04x", byte);
            else *end++ = message[index];
        }
        *end++ = '"';
    }
    memcpy(end, "}", 2);
    stillmade_adapter_send_(STILLMADE_ADAPTER_CHANNEL "response.sock", reply);
}

static inline void stillmade_adapter_remove_(const char *path) {
    struct dirent *entry;
    /* Removing comes first, so that a link is never followed. */
    DIR *folder = remove(path) == 0 ? NULL : opendir(path);
    if (!folder) return;
    while ((entry = readdir(folder))) {
        char child[4096];
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
        if (snprintf(child, sizeof child, "%s/%s", path, entry->d_name) < (int)sizeof child)
            stillmade_adapter_remove_(child);
    }
    closedir(folder);
    remove(path);
}

static inline void stillmade_adapter_make_folders_(const char *path) {
    const char *slash = path;
    while (*slash && (slash = strchr(slash + 1, '/'))) {
        char folder[4096];
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0777);
    }
}

static inline const char *stillmade_adapter_handle_(stillmade_adapter *adapter) {
    const char *action = stillmade_adapter_member_(adapter->request, "action");
    const char *payload = stillmade_adapter_member_(adapter->request, "payload");
    bool is_export = !strncmp(action, "\"execute\"", 9);
    const char *at = stillmade_adapter_member_(payload, is_export ? "outputFiles" : "documentPaths");
    stillmade_adapter_handler handler = is_export ? adapter->execute : adapter->checkpoint;
    stillmade_adapter_request request;
    if (!handler)
        return is_export ? "the adapter has no execute handler"
                         : "the adapter has no checkpoint handler";

    /* Earlier exports have been captured, and would fill the session's scratch. */
    if (is_export) stillmade_adapter_remove_(STILLMADE_ADAPTER_WORK ".stillmade-exports");
    adapter->strings_used = 0;
    request.operation =
        stillmade_adapter_string_(adapter, "", stillmade_adapter_member_(payload, "operation"));
    request.is_recovery_point = *stillmade_adapter_member_(payload, "recoveryPoint") == 't';
    request.file_count = 0;
    for (; (*at == '[' || *at == ',') && at[1] != ']'; at = stillmade_adapter_skip_(at)) {
        stillmade_adapter_file *file;
        if (request.file_count == STILLMADE_ADAPTER_MAX_FILES) return "the request has too many files";
        file = &request.files[request.file_count++];
        at++;
        file->path = stillmade_adapter_string_(adapter, STILLMADE_ADAPTER_WORK,
                                               is_export ? stillmade_adapter_member_(at, "path") : at);
        file->port = stillmade_adapter_string_(adapter, "", stillmade_adapter_member_(at, "port"));
        file->mime_type =
            stillmade_adapter_string_(adapter, "", stillmade_adapter_member_(at, "mimeType"));
        stillmade_adapter_make_folders_(file->path);
    }
    return handler(&request, adapter->data);
}

static inline bool stillmade_adapter_read_context_(stillmade_adapter *adapter) {
    return stillmade_adapter_read_(STILLMADE_ADAPTER_CHANNEL "context.json", adapter->context,
                                   sizeof adapter->context) &&
           strstr(adapter->context, "\"stillmade.native.adapter/1\"") &&
           strchr(adapter->context, '}');
}

static inline bool stillmade_adapter_take_request_(stillmade_adapter *adapter) {
    const char *id, *session;
    if (!adapter->has_started) {
        /* This first read tells the worker that the event loop is running. */
        if (!stillmade_adapter_read_context_(adapter)) return false;
        adapter->has_started = true;
        stillmade_adapter_send_(STILLMADE_ADAPTER_CHANNEL "notice.sock",
                                "{\"notice\":\"rereads-context\"}");
    }
    if (!stillmade_adapter_read_(STILLMADE_ADAPTER_CHANNEL "request.json", adapter->request,
                                 sizeof adapter->request))
        return false;
    adapter->strings_used = 0;
    id = stillmade_adapter_string_(adapter, "",
                                   stillmade_adapter_member_(adapter->request, "requestId"));
    if (strlen(id) >= sizeof adapter->request_id || !strcmp(id, adapter->request_id)) return false;
    /* From here on it is consumed: whatever happens next, its handler never runs again. */
    memcpy(adapter->request_id, id, strlen(id) + 1);
    /* A new adapter session begins after every 64 requests, with a new context. */
    session = stillmade_adapter_string_(adapter, "",
                                        stillmade_adapter_member_(adapter->request, "sessionId"));
    return stillmade_adapter_read_context_(adapter) && strstr(adapter->context, session);
}

/* `checkpoint` saves and `execute` exports. Both get `data`, and `execute` may be NULL. */
static inline void stillmade_adapter_init(stillmade_adapter *adapter,
                                          stillmade_adapter_handler checkpoint,
                                          stillmade_adapter_handler execute, void *data) {
    memset(adapter, 0, sizeof *adapter);
    adapter->checkpoint = checkpoint;
    adapter->execute = execute;
    adapter->data = data;
}

/* Answers the waiting request, if there is one, and says so. It never waits itself. */
static inline bool stillmade_adapter_poll(stillmade_adapter *adapter) {
    const char *failure;
    /* A handler may run the event loop, and so this function. */
    if (adapter->is_handling || !stillmade_adapter_take_request_(adapter)) return false;
    /* The handler may block this thread for minutes, so the worker is told beforehand. */
    stillmade_adapter_reply_(adapter, "working", NULL);
    adapter->is_handling = true;
    failure = stillmade_adapter_handle_(adapter);
    adapter->is_handling = false;
    stillmade_adapter_reply_(adapter, failure ? "failed" : "completed", failure);
    return true;
}

/* Asks the worker to save a revision. It returns at once, and a later poll does the saving. */
static inline void stillmade_adapter_request_save(void) {
    stillmade_adapter_send_(STILLMADE_ADAPTER_CHANNEL "notice.sock", "{\"notice\":\"save\"}");
}

/* Asks the worker to save, and then to end the session. It returns at once. Cancel the
 * application's own quitting and go on polling. If the save fails, the session goes on. */
static inline void stillmade_adapter_request_close(void) {
    stillmade_adapter_send_(STILLMADE_ADAPTER_CHANNEL "notice.sock", "{\"notice\":\"close\"}");
}

/* For an application that cannot cancel its quitting. Call it while the document can still be
 * saved. It polls until the worker ends the process, so it returns only if the save has failed. */
static inline void stillmade_adapter_close(stillmade_adapter *adapter) {
    const int pause = 20;
    int waited = 0;
    if (access(STILLMADE_ADAPTER_CHANNEL "notice.sock", F_OK) != 0) return;
    stillmade_adapter_request_close();
    while (waited < STILLMADE_ADAPTER_CLOSE_PATIENCE_MILLISECONDS) {
        waited = stillmade_adapter_poll(adapter) ? 0 : waited + pause;
        poll(NULL, 0, pause);
    }
}

#endif
