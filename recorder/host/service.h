/* recorder/host/service.h: lrec and whatever started it: readiness, a watchdog, and the parent's
 * end. */
#pragma once
#include <sys/types.h>

#include "common/base.h"

struct service {
	int ready_fd;         /* --ready-fd, or -1 */
	char *notify_socket;  /* systemd's, or NULL */
	uint64_t watchdog_ns; /* how often that wants service_alive(), or 0 */
	pid_t parent;         /* -1 if it was gone at the start */
};

/* Call it before any fork: neither the descriptor nor the socket's name reaches a child. */
void service_init(struct service *service, int ready_fd);
void service_done(struct service *service);

void service_ready(struct service *service);
void service_alive(const struct service *service);
void service_stopping(const struct service *service);
bool service_is_orphaned(const struct service *service);
