/* Freezes the process each time that SQLite has taken its checkpoint lock. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>

/* The byte of the -shm file that stands for that lock. */
#define CHECKPOINT_LOCK 121

int fcntl64(int descriptor, int command, ...) {
    va_list arguments;
    va_start(arguments, command);
    struct flock *lock = va_arg(arguments, struct flock *);
    va_end(arguments);
    int (*real)(int, int, ...) = dlsym(RTLD_NEXT, "fcntl64");
    int result = real(descriptor, command, lock);
    if (result == 0 && command == F_SETLK && lock->l_type == F_WRLCK &&
        lock->l_start == CHECKPOINT_LOCK && lock->l_len == 1)
        raise(SIGSTOP);
    return result;
}

int fcntl(int descriptor, int command, ...) __attribute__((alias("fcntl64")));
