/* A test fixture, and no evidence of any real application. It has no window, so signals stand for
 * its Save and Quit commands. */
#define _POSIX_C_SOURCE 200809L
#include <signal.h>
#include <stillmade_adapter.h>

static volatile sig_atomic_t command;

static void note(int number) { command = number; }

static const char *write_text(const char *path, const char *first, const char *second) {
    FILE *file = fopen(path, "w");
    if (!file) return "cannot create the file";
    fprintf(file, "%s %s", first, second);
    return fclose(file) == 0 ? NULL : "cannot write the file";
}

static const char *save(const stillmade_adapter_request *request, void *text) {
    const char *kind = request->is_recovery_point ? "point" : "save", *failure = NULL;
    for (size_t index = 0; index < request->file_count && !failure; index++)
        failure = write_text(request->files[index].path, (const char *)text, kind);
    return failure;
}

static const char *export_text(const stillmade_adapter_request *request, void *text) {
    const stillmade_adapter_file *file = &request->files[0];
    (void)text;
    if (strcmp(request->operation, "text") != 0) return "no \"ink\"\nfor the caf\xc3\xa9";
    return write_text(file->path, file->port, file->mime_type);
}

int main(void) {
    static stillmade_adapter adapter;
    static char text[] = "drawn";
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_handler = note;
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGUSR2, &action, NULL);
    stillmade_adapter_init(&adapter, save, export_text, text);
    while (command != SIGUSR2) {
        if (command == SIGUSR1) {
            command = 0;
            stillmade_adapter_request_save();
        }
        stillmade_adapter_poll(&adapter);
        poll(NULL, 0, 20);
    }
    stillmade_adapter_close(&adapter);
    return 1;
}
