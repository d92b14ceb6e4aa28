/* A bad disk, for LD_PRELOAD. SQLite writes with pwrite and syncs with fsync, so those are replaced.
 *
 * The file $FAULTS_CONTROL is read at every call, and holds "FAULT SPARE TEXT". Without it all is well.
 *
 *     slow     a sync takes 50 ms longer
 *     stuck    a sync does not end until the fault changes
 *     failing  a sync fails with EIO
 *     full     a write fails with ENOSPC
 *     short    a write takes half of its bytes, as POSIX lets it
 *     torn     the same, and the next write fails with EIO
 *     crash    the same, and the process is killed
 *
 * The last four hit only the writes that hold TEXT, after the first SPARE of them.
 *
 * $FAULTS_JOURNAL gets a line of JSON for each fault, for the start ("syncing") and the end ("synced")
 * of each sync, and for each mark in a write ("wrote"). A mark is "mark-" and four digits: a test puts
 * one in a call's arguments to learn when that call's record was written.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MARK "mark-"
#define MARK_LENGTH 9

struct control {
    char fault[16];
    int spare;
    char text[128];
};

static struct control read_control(void) {
    struct control control = {0};
    FILE *file = fopen(getenv("FAULTS_CONTROL"), "re");
    if (file) {
        if (fscanf(file, "%15s %d %127[^\n]", control.fault, &control.spare, control.text) < 2) abort();
        fclose(file);
    }
    return control;
}

static bool is(struct control control, const char *fault) { return strcmp(control.fault, fault) == 0; }

static void journal(const char *event, int fd, const char *mark) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int out = open(getenv("FAULTS_JOURNAL"), O_WRONLY | O_APPEND | O_CLOEXEC);
    dprintf(out, "{\"event\":\"%s\",\"time\":%lld.%09ld,\"fd\":%d,\"mark\":\"%.*s\"}\n", event,
            (long long)now.tv_sec, now.tv_nsec, fd, MARK_LENGTH, mark);
    close(out);
}

static int fail(int error) {
    errno = error;
    return -1;
}

static int sync_by(const char *name, int fd) {
    int (*real)(int) = dlsym(RTLD_NEXT, name);
    journal("syncing", fd, "");
    if (is(read_control(), "failing")) {
        journal("failing", fd, "");
        return fail(EIO);
    }
    if (is(read_control(), "stuck")) journal("stuck", fd, "");
    while (is(read_control(), "stuck")) usleep(2000);
    if (is(read_control(), "slow")) usleep(50000);
    if (real(fd) != 0) return -1;
    journal("synced", fd, "");
    return 0;
}

int fsync(int fd) { return sync_by("fsync", fd); }

int fdatasync(int fd) { return sync_by("fdatasync", fd); }

static void journal_marks(int fd, const char *bytes, size_t count) {
    const char *end = bytes + count, *at = bytes;
    while ((at = memmem(at, end - at, MARK, strlen(MARK))) && end - at >= MARK_LENGTH) {
        char mark[MARK_LENGTH + 1] = {0};
        memcpy(mark, at++, MARK_LENGTH);
        /* A page's free space can hold part of an old mark. */
        if (strspn(mark + strlen(MARK), "0123456789") == 4) journal("wrote", fd, mark);
    }
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    static atomic_int matches;
    static atomic_bool is_torn;
    ssize_t (*real)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
    if (atomic_exchange(&is_torn, false)) return fail(EIO);

    struct control control = read_control();
    bool halves = is(control, "short") || is(control, "torn") || is(control, "crash");
    bool hits = (halves || is(control, "full")) && memmem(bytes, count, control.text, strlen(control.text));
    if (!hits || matches++ < control.spare) {
        journal_marks(fd, bytes, count);
        return real(fd, bytes, count, offset);
    }
    journal(control.fault, fd, "");
    if (!halves) return fail(ENOSPC);
    ssize_t written = real(fd, bytes, (count + 1) / 2, offset);
    if (is(control, "crash")) raise(SIGKILL);
    is_torn = is(control, "torn");
    return written;
}

ssize_t pwrite(int fd, const void *bytes, size_t count, off_t offset) {
    return pwrite64(fd, bytes, count, offset);
}
