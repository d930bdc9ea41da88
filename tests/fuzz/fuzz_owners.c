/* Any text as a cgroup's path, a kubelet's file name, a section of names, and a span of time. */
#include <string.h>

#include "fuzz.h"
#include "recorder/host/containers.h"
#include "recorder/profile/window.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct time_span files[] = { { 1772632800 * NS_PER_SEC,
						    1772732800 * NS_PER_SEC } };
	AUTO_FREE char *text = strndup((const char *)data, size);
	AUTO(pod_names_done) struct pod_names names = { 0 };
	AUTO(features_done) struct features features = { 0 };
	struct time_request request;
	struct cgroup_owner owner;
	struct time_span span;
	struct error err;

	if (!text)
		abort();
	cgroup_owner_of(text, strlen(text), &owner);
	pod_names_add_pod(&names, text);
	pod_names_add_container(&names, text);
	buf_add(appendix_begin(&features, APPENDIX_CONTAINERS), data, size);
	pod_names_load(&names, &features);
	pod_names_find(&names, owner.container);
	pod_names_keep_last(&names, 1);
	if (time_request_parse(text, &request, &err) == 0 && time_request_is_wall(&request) &&
	    time_request_place(&request, files, 1, &span, &err) == 0 && span.from >= span.to)
		abort();
	return 0;
}
