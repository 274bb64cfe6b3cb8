/* Typed ports for a glue program in C or C++. Include it in one source file.
 *
 *     int main(void) {
 *         stillmade_return_integer("length", (long long)strlen(stillmade_text("name")));
 *         return stillmade_finish();
 *     }
 *
 * The worker has checked each input against its port, and has written the request as canonical
 * JSON, which is all that this reads. Returned memory lasts until the program ends.
 */
#ifndef STILLMADE_H
#define STILLMADE_H

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *stillmade_result_;

static inline void stillmade_quote_(const char *text) {
    fputc('"', stillmade_result_);
    for (; *text; text++) {
        if ((unsigned char)*text < 0x20 || *text == '"' || *text == '\\')
            fprintf(stillmade_result_, "\\u%04x", *text);
        else
            fputc(*text, stillmade_result_);
    }
    fputc('"', stillmade_result_);
}

static inline void stillmade_start_(const char *opening) {
    if (stillmade_result_) fclose(stillmade_result_);
    if (!(stillmade_result_ = fopen("/work/result.json", "w"))) abort();
    fputs(opening, stillmade_result_);
}

/* Ends the program, and fails the operation with this code and message. */
__attribute__((noreturn)) static inline void stillmade_fail(const char *code, const char *message) {
    stillmade_start_("{\"error\":{\"code\":");
    stillmade_quote_(code);
    fputs(",\"message\":", stillmade_result_);
    stillmade_quote_(message);
    fputs("}}", stillmade_result_);
    exit(1);
}

static inline const char *stillmade_request_(void) {
    static char *text;
    if (text) return text;
    FILE *file = fopen("/inputs/request.json", "r");
    if (!file || fseek(file, 0, SEEK_END) != 0) abort();
    size_t length = (size_t)ftell(file);
    rewind(file);
    if (!(text = (char *)calloc(length + 1, 1)) || fread(text, 1, length, file) != length) abort();
    fclose(file);
    return text;
}

/* Returns the comma, colon or bracket after the value that starts at `at`. */
static inline const char *stillmade_skip_(const char *at) {
    for (int depth = 0; depth > 0 || !strchr(",:]}", *at); at++) {
        if (*at == '"')
            for (at++; *at != '"'; at++) at += *at == '\\';
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
    }
    return at;
}

static inline const char *stillmade_member_(const char *object, const char *name) {
    size_t length = strlen(name);
    for (const char *at = object; *at != '}' && at[1] == '"';) {
        const char *value = stillmade_skip_(at + 1) + 1;
        if (strncmp(at + 2, name, length) == 0 && at[2 + length] == '"') return value;
        at = stillmade_skip_(value);
    }
    return NULL;
}

static inline const char *stillmade_find_(const char *port) {
    return stillmade_member_(stillmade_member_(stillmade_request_(), "inputs"), port);
}

/* Whether an optional input was given. */
static inline bool stillmade_has(const char *port) { return stillmade_find_(port) != NULL; }

static inline char *stillmade_copy_(const char *value, const char *port) {
    if (!value) stillmade_fail("input-absent", port);
    size_t length = (size_t)(stillmade_skip_(value) - value);
    char *copy = (char *)calloc(length + 1, 1);
    if (!copy) abort();
    return (char *)memcpy(copy, value, length);
}

static inline char *stillmade_unquote_(char *text, const char *port) {
    static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
    char *to = text;
    if (*text != '"') stillmade_fail("input-not-text", port);
    for (const char *from = text + 1; *from != '"'; from++) {
        const char *letter;
        if (*from != '\\') {
            *to++ = *from;
        } else if (*++from == 'u') {
            /* Canonical JSON writes only control characters so. */
            const char digits[] = {from[3], from[4], 0};
            if (!(*to++ = (char)strtol(digits, NULL, 16))) stillmade_fail("input-has-nul", port);
            from += 4;
        } else {
            letter = strchr(letters, *from);
            *to++ = letter ? controls[letter - letters] : *from;
        }
    }
    *to = 0;
    return text;
}

/* Any input, as JSON. */
static inline const char *stillmade_json(const char *port) {
    return stillmade_copy_(stillmade_find_(port), port);
}

/* A text input, as UTF-8. */
static inline const char *stillmade_text(const char *port) {
    return stillmade_unquote_(stillmade_copy_(stillmade_find_(port), port), port);
}

static inline long long stillmade_integer(const char *port) { return atoll(stillmade_json(port)); }
static inline double stillmade_number(const char *port) { return atof(stillmade_json(port)); }
static inline bool stillmade_boolean(const char *port) { return *stillmade_json(port) == 't'; }

/* The name of the operation, for a program that has several. */
static inline const char *stillmade_operation(void) {
    const char *name = "operation";
    return stillmade_unquote_(stillmade_copy_(stillmade_member_(stillmade_request_(), name), name), name);
}

static inline FILE *stillmade_output_(const char *port) {
    if (stillmade_result_)
        fputc(',', stillmade_result_);
    else
        stillmade_start_("{\"outputs\":{");
    stillmade_quote_(port);
    fputc(':', stillmade_result_);
    return stillmade_result_;
}

static inline void stillmade_return_json(const char *port, const char *json) {
    fputs(json, stillmade_output_(port));
}

static inline void stillmade_return_text(const char *port, const char *text) {
    stillmade_output_(port);
    stillmade_quote_(text);
}

static inline void stillmade_return_integer(const char *port, long long value) {
    fprintf(stillmade_output_(port), "%lld", value);
}

static inline void stillmade_return_number(const char *port, double value) {
    if (!isfinite(value)) stillmade_fail("output-not-finite", port);
    fprintf(stillmade_output_(port), "%.17e", value);
}

static inline void stillmade_return_boolean(const char *port, bool value) {
    stillmade_return_json(port, value ? "true" : "false");
}

/* Completes the result, and returns the status to exit with. */
static inline int stillmade_finish(void) {
    if (!stillmade_result_) stillmade_start_("{\"outputs\":{");
    fputs("}}", stillmade_result_);
    return fclose(stillmade_result_) != 0;
}

#endif
