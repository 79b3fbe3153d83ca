/* This library makes a few Linux system calls answer as the manual pages of macOS describe. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define F_FULLFSYNC 51
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define NEXT_ARGUMENT(after)                    \
    va_list arguments;                          \
    va_start(arguments, after);                 \
    void *argument = va_arg(arguments, void *); \
    va_end(arguments)

static int fail(int error) {
    errno = error;
    return -1;
}

int fcntl64(int descriptor, int command, ...) {
    NEXT_ARGUMENT(command);
    if (command != F_FULLFSYNC)
        return REAL(fcntl64)(descriptor, command, argument);
    int error = atoi(getenv("FULLFSYNC_ERRNO"));
    return error ? fail(error) : 0;
}

int fsync(int descriptor) {
    dprintf(STDOUT_FILENO, "plain fsync\n");
    return REAL(fsync)(descriptor);
}

int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *limit) {
    if (resource == RLIMIT_NOFILE && limit->rlim_cur > atoi(getenv("MAXFILESPERPROC")))
        return fail(EINVAL);
    return REAL(setrlimit64)(resource, limit);
}

int open64(const char *path, int flags, ...) {
    NEXT_ARGUMENT(flags);
    if (strncmp(path, "/proc/", strlen("/proc/")) == 0)
        return fail(ENOENT);
    return REAL(open64)(path, flags, argument);
}

int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size) {
    const char *id = getenv("BOOTSESSIONUUID");
    if (new_value || new_size || strcmp(name, "kern.bootsessionuuid") != 0)
        return fail(ENOENT);
    if (*size <= strlen(id))
        return fail(ENOMEM);
    *size = strlen(id) + 1;
    memcpy(value, id, *size);
    return 0;
}
