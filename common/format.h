/* common/format.h: the structures and numbers of perf.data, in host byte order.
 * Values newer than the oldest supported <linux/perf_event.h> are defined here. */
#pragma once
#include <linux/perf_event.h>

#include "common/base.h"

#define PERF_FORMAT_LOST (1U << 4)
#define PERF_RECORD_AUX_OUTPUT_HW_ID 21
#define PERF_RECORD_CALLCHAIN_DEFERRED 22
#define PERF_SAMPLE_BRANCH_COUNTERS (1U << 19)

/* The attr before config3. */
#define ATTR_SIZE_PORTABLE 128
#define ATTR_SIZE_CONFIG3 136
#define ATTR_SIZE_MAX 256

/* An attr whose room does not depend on the build host's headers. `perf.size` bytes count. */
union attr {
	uint64_t words[ATTR_SIZE_MAX / 8];
	struct perf_event_attr perf;
};

#define ATTR_CONFIG3(attr) ((attr)->words[ATTR_SIZE_PORTABLE / 8])

#define FILE_MAGIC UINT64_C(0x32454c4946524550) /* "PERFILE2" */
#define FEATURE_BITS 256

struct file_section {
	uint64_t offset;
	uint64_t size;
};

struct file_header {
	uint64_t magic;
	uint64_t size;
	uint64_t attr_entry_size; /* an attr, then the section of its ids */
	struct file_section attrs;
	struct file_section data;
	struct file_section event_types; /* unused */
	uint64_t features[FEATURE_BITS / 64];
};

struct pipe_header {
	uint64_t magic;
	uint64_t size;
};

enum feature {
	FEATURE_TRACING_DATA = 1,
	FEATURE_BUILD_ID,
	FEATURE_HOSTNAME,
	FEATURE_OSRELEASE,
	FEATURE_VERSION,
	FEATURE_ARCH,
	FEATURE_NRCPUS,
	FEATURE_CPUDESC,
	FEATURE_CPUID,
	FEATURE_TOTAL_MEM,
	FEATURE_CMDLINE,
	FEATURE_EVENT_DESC,
	FEATURE_CPU_TOPOLOGY,
	FEATURE_NUMA_TOPOLOGY,
	FEATURE_BRANCH_STACK,
	FEATURE_PMU_MAPPINGS,
	FEATURE_GROUP_DESC,
	FEATURE_AUXTRACE,
	FEATURE_STAT,
	FEATURE_CACHE,
	FEATURE_SAMPLE_TIME,
	FEATURE_MEM_TOPOLOGY,
	FEATURE_CLOCKID,
	FEATURE_DIR_FORMAT,
	FEATURE_BPF_PROG_INFO,
	FEATURE_BPF_BTF,
	FEATURE_COMPRESSED,
	FEATURE_CPU_PMU_CAPS,
	FEATURE_CLOCK_DATA,
	FEATURE_HYBRID_TOPOLOGY,
	FEATURE_PMU_CAPS,
	FEATURE_END,
};

/* Records that recorders make. They have no trailer, and readers handle them in file order. */
enum {
	RECORD_USER_FIRST = 64,
	RECORD_HEADER_ATTR = 64,
	RECORD_HEADER_EVENT_TYPE,
	RECORD_HEADER_TRACING_DATA,
	RECORD_HEADER_BUILD_ID,
	RECORD_FINISHED_ROUND,
	RECORD_ID_INDEX,
	RECORD_AUXTRACE_INFO,
	RECORD_AUXTRACE,
	RECORD_AUXTRACE_ERROR,
	RECORD_THREAD_MAP,
	RECORD_CPU_MAP,
	RECORD_STAT_CONFIG,
	RECORD_STAT,
	RECORD_STAT_ROUND,
	RECORD_EVENT_UPDATE,
	RECORD_TIME_CONV,
	RECORD_HEADER_FEATURE,
	RECORD_COMPRESSED,
	RECORD_FINISHED_INIT,
	RECORD_COMPRESSED2,
	RECORD_BPF_METADATA,
	RECORD_TYPE_END,
};

#define RECORD_SIZE_MAX 65535
#define BUILD_ID_SIZE_MAX 20
#define COMM_SIZE 16

/* The id trailer follows each of these, after any string's padding. */

struct mmap_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t start, length, offset;
	char path[];
};

struct mmap2_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t start, length, offset;
	union {
		struct {
			uint32_t major, minor;
			uint64_t inode, generation;
		};
		struct { /* with PERF_RECORD_MISC_MMAP_BUILD_ID */
			uint8_t build_id_size, reserved[3];
			uint8_t build_id[BUILD_ID_SIZE_MAX];
		};
	};
	uint32_t prot, flags;
	char path[];
};

struct comm_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	char name[];
};

struct task_record { /* FORK and EXIT */
	struct perf_event_header header;
	uint32_t pid, ppid, tid, ptid;
	uint64_t time;
};

struct lost_record {
	struct perf_event_header header;
	uint64_t id, count;
};

struct lost_samples_record {
	struct perf_event_header header;
	uint64_t count;
};

struct throttle_record { /* THROTTLE and UNTHROTTLE */
	struct perf_event_header header;
	uint64_t time, id, stream_id;
};

struct ksymbol_record {
	struct perf_event_header header;
	uint64_t address;
	uint32_t length;
	uint16_t kind, flags;
	char name[];
};

/* The body of FEATURE_COMPRESSED. */
struct compression_feature {
	uint32_t version, type, level, ratio;
	uint32_t largest_output; /* the most that one record may decompress to */
};

/* The body of FEATURE_CLOCK_DATA: one moment on two clocks. */
struct clock_feature {
	uint32_t version, clock;
	uint64_t wall_ns, clock_ns;
};
