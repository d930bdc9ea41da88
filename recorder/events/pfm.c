#include "recorder/events/pfm.h"

#ifdef LREC_HAVE_LIBPFM
#include <perfmon/pfmlib_perf_event.h>

#include "recorder/host/library.h"

#define PFM_FUNCTIONS(each) each(pfm_initialize) each(pfm_get_os_event_encoding) each(pfm_strerror)

static struct {
	PFM_FUNCTIONS(LIBRARY_MEMBER)
} pfm;

static int load(struct error *err)
{
#ifdef LREC_STATIC
	TRY(LIBRARY_LINK(pfm, PFM_FUNCTIONS));
#else
	static const struct library library = { "libpfm.so.4", "vendor event names need libpfm4",
						"libpfm4" };

	if (!pfm.pfm_initialize)
		TRY(LIBRARY_LOAD(pfm, PFM_FUNCTIONS, &library, err));
#endif
	/* A second call only repeats the first's answer. */
	int status = pfm.pfm_initialize();

	if (status != PFM_SUCCESS)
		return error_plain(err, ENOSYS, "libpfm4 cannot start: %s",
				   pfm.pfm_strerror(status));
	return 0;
}

int pfm_encode(const char *name, bool extended, void *attr, struct error *err)
{
	pfm_perf_encode_arg_t request = { .attr = attr, .size = sizeof(request) };

	TRY(load(err));
	request.attr->size = sizeof(*request.attr);

	int status = pfm.pfm_get_os_event_encoding(
		name, PFM_PLM0 | PFM_PLM3, extended ? PFM_OS_PERF_EVENT_EXT : PFM_OS_PERF_EVENT,
		&request);

	if (status == PFM_SUCCESS)
		return 0;
	if (status != PFM_ERR_NOTFOUND)
		return error_usage(err, "libpfm4 refuses '%s': %s", name, pfm.pfm_strerror(status));

	int rc = error_plain(err, ENOENT, "libpfm4 has no event '%s' for this CPU", name);

	err->usage = true;
	return rc;
}

#else

int pfm_encode(const char *name UNUSED, bool extended UNUSED, void *attr UNUSED, struct error *err)
{
	int rc = error_plain(err, ENOSYS,
			     "vendor event names need libpfm4, which this lrec was built without");

	error_hint(err, "build it with libpfm4-dev installed and -DLREC_LIBPFM=ON, or give the "
			"event's raw code");
	return rc;
}

#endif
