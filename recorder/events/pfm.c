#include "recorder/events/pfm.h"

#ifdef LREC_HAVE_LIBPFM
#include <dlfcn.h>
#include <perfmon/pfmlib_perf_event.h>

#define LIBRARY "libpfm.so.4"

struct functions {
	__typeof__(pfm_initialize) *initialize;
	__typeof__(pfm_get_os_event_encoding) *encode;
	__typeof__(pfm_strerror) *describe;
};

static struct functions pfm;

#ifdef LREC_STATIC
static int find(struct functions *ret, struct error *err UNUSED)
{
	*ret = (struct functions){ pfm_initialize, pfm_get_os_event_encoding, pfm_strerror };
	return 0;
}
#else
static int find(struct functions *ret, struct error *err)
{
	void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);

	if (!library) {
		int rc = error_plain(err, ENOSYS, "vendor event names need libpfm4: %s", dlerror());

		error_hint(err, "install it, as with: sudo apt install libpfm4");
		return rc;
	}
	ret->initialize = dlsym(library, "pfm_initialize");
	ret->encode = dlsym(library, "pfm_get_os_event_encoding");
	ret->describe = dlsym(library, "pfm_strerror");
	if (!ret->initialize || !ret->encode || !ret->describe)
		return error_plain(err, ENOSYS, LIBRARY " lacks the functions of libpfm4");
	return 0;
}
#endif

static int load(struct error *err)
{
	struct functions found;

	TRY(find(&found, err));

	int status = found.initialize();

	if (status != PFM_SUCCESS)
		return error_plain(err, ENOSYS, "libpfm4 cannot start: %s", found.describe(status));
	pfm = found;
	return 0;
}

int pfm_encode(const char *name, bool extended, void *attr, struct error *err)
{
	pfm_perf_encode_arg_t request = { .attr = attr, .size = sizeof(request) };

	if (!pfm.encode)
		TRY(load(err));
	request.attr->size = sizeof(*request.attr);

	int status = pfm.encode(name, PFM_PLM0 | PFM_PLM3,
				extended ? PFM_OS_PERF_EVENT_EXT : PFM_OS_PERF_EVENT, &request);

	if (status == PFM_SUCCESS)
		return 0;
	if (status != PFM_ERR_NOTFOUND)
		return error_usage(err, "libpfm4 refuses '%s': %s", name, pfm.describe(status));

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
