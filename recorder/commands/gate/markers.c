#include "recorder/commands/gate/markers.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

const char *const marker_variables[MARKER_COUNT] = { "LREC_BEGIN", "LREC_END" };

struct scratch_path marker_path(const struct markers *markers, enum marker marker)
{
	return scratch_file(&markers->folder, marker == MARKER_BEGIN ? "begin" : "end");
}

/* A child that has not yet reached its exec shares the descriptor, so closing is not enough. */
static void release(int *lease)
{
	if (*lease >= 0)
		fcntl(*lease, F_SETLEASE, F_UNLCK);
	fd_close(lease);
}

/* A file that someone has open cannot be leased, so a new one takes its name. Only then is the
 * opener let go, and it may come back at once. */
static int renew(struct markers *markers, enum marker marker, struct error *err)
{
	struct scratch_path next = scratch_file(&markers->folder, "next");
	AUTO_CLOSE int fd = open(next.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0 || fcntl(fd, F_SETSIG, SIGUSR2) < 0 || fcntl(fd, F_SETLEASE, F_WRLCK) < 0 ||
	    rename(next.text, marker_path(markers, marker).text) < 0) {
		int rc = error_set(err, errno, "--markers: cannot take a lease on a file in %s",
				   markers->folder.path);

		error_hint(err, "set TMPDIR to a local filesystem; fs.leases-enable must be 1");
		return rc;
	}
	release(&markers->leases[marker]);
	markers->leases[marker] = fd_take(&fd);
	return 0;
}

int markers_arm(struct markers *markers, struct error *err)
{
	markers->inside = false;
	for (enum marker marker = 0; marker < MARKER_COUNT; marker++)
		TRY(renew(markers, marker, err));
	return 0;
}

void markers_disarm(struct markers *markers)
{
	for (enum marker marker = 0; marker < MARKER_COUNT; marker++)
		release(&markers->leases[marker]);
}

int markers_open(struct markers *markers, struct error *err)
{
	TRY(scratch_make(&markers->folder, err));
	TRY(markers_arm(markers, err));
	markers_disarm(markers);
	return 0;
}

void markers_done(struct markers *markers)
{
	markers_disarm(markers);
	scratch_done(&markers->folder);
}

int markers_tend(struct markers *markers, region_edge_fn *edge, void *context, struct error *err)
{
	for (enum marker marker = 0; marker < MARKER_COUNT; marker++) {
		bool inside = marker == MARKER_BEGIN;

		if (markers->leases[marker] < 0 ||
		    fcntl(markers->leases[marker], F_GETLEASE) == F_WRLCK)
			continue;

		int rc = inside == markers->inside ? 0 : edge(context, inside, err);

		markers->inside = inside;
		if (rc < 0 || (rc = renew(markers, marker, err)) < 0) {
			markers_disarm(markers);
			return rc;
		}
	}
	return 0;
}
