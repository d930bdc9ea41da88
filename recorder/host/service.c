#include "recorder/host/service.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/notice.h"

/* A process begins in its parent's session. If it has started none of its own, a parent in another
 * is not the one that forked it, but the one that adopted it. */
static pid_t original_parent(void)
{
	pid_t parent = getppid(), session = getsid(0), parents_session = getsid(parent);

	return session != getpid() && parents_session >= 0 && parents_session != session ? -1
											 : parent;
}

/* A third of the time allowed, so that one late or lost message does no harm. */
static uint64_t take_watchdog(void)
{
	const char *microseconds = getenv("WATCHDOG_USEC"), *pid = getenv("WATCHDOG_PID");

	if (!microseconds || (pid && strtol(pid, NULL, 10) != getpid()))
		return 0;

	uint64_t allowed = MIN(strtoull(microseconds, NULL, 10), UINT64_MAX / 1000) * 1000;

	unsetenv("WATCHDOG_USEC");
	unsetenv("WATCHDOG_PID");
	/* Whole seconds share a wake-up that there is anyway. */
	return allowed / 3 > NS_PER_SEC ? allowed / 3 / NS_PER_SEC * NS_PER_SEC : allowed / 3;
}

void service_init(struct service *service, int ready_fd)
{
	const char *socket_name = getenv("NOTIFY_SOCKET");

	*service = (struct service){ ready_fd, socket_name ? strdup(socket_name) : NULL,
				     socket_name ? take_watchdog() : 0, original_parent() };
	unsetenv("NOTIFY_SOCKET");
	/* Whoever waits for the end of this descriptor must not wait for the command too. */
	if (ready_fd > STDERR_FILENO)
		fcntl(ready_fd, F_SETFD, FD_CLOEXEC);
}

void service_done(struct service *service)
{
	free(TAKE(service->notify_socket));
}

/* systemd's protocol is one datagram, and it documents sending that without its library. */
static int notify(const char *socket_name, const char *state)
{
	struct sockaddr_un address = { AF_UNIX };
	size_t length = strlen(socket_name);

	if ((*socket_name != '/' && *socket_name != '@') || length >= sizeof(address.sun_path))
		return -EAFNOSUPPORT;
	memcpy(address.sun_path, socket_name, length);
	if (*socket_name == '@')
		address.sun_path[0] = '\0';

	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
			     (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
		return -errno;
	return 0;
}

void service_ready(struct service *service)
{
	int rc = service->notify_socket ? notify(service->notify_socket, "READY=1") : 0;

	if (rc < 0)
		notice("cannot tell the service manager at %s that lrec is ready: %s",
		       service->notify_socket, strerror(-rc));
	if (service->ready_fd >= 0 && write(service->ready_fd, "\n", 1) < 0)
		notice("--ready-fd: cannot write to descriptor %d: %s", service->ready_fd,
		       strerror(errno));
	if (service->ready_fd > STDERR_FILENO)
		fd_close(&service->ready_fd);
}

void service_alive(const struct service *service)
{
	if (service->notify_socket)
		notify(service->notify_socket, "WATCHDOG=1");
}

void service_stopping(const struct service *service)
{
	if (service->notify_socket)
		notify(service->notify_socket, "STOPPING=1");
}

bool service_is_orphaned(const struct service *service)
{
	return getppid() != service->parent;
}
