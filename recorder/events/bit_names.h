/* recorder/events/bit_names.h: the names of the registers and branches that a sample can hold, as
 * masks. For the text "?", a parser fails with the list of names. */
#pragma once
#include "common/error.h"

#if defined(__x86_64__)
#define REGISTERS_ALL UINT64_C(0xff0fff) /* the kernel refuses DS, ES, FS and GS */
#define REGISTERS_UNWIND UINT64_C(0x180) /* SP and IP */
#define REGISTERS_LINK UINT64_C(0)
#elif defined(__aarch64__)
#define REGISTERS_ALL UINT64_C(0x1ffffffff)
#define REGISTERS_UNWIND UINT64_C(0x180000000) /* SP and PC */
#define REGISTERS_LINK (UINT64_C(1) << 30)
#else
#error "lrec knows the registers of x86-64 and arm64 only"
#endif

/* Reads a list of names, such as "ax,bx", in any case. */
int registers_parse(const char *text, uint64_t *ret, struct error *err);

/* Reads a list, such as "any_call,u", in any case, as PERF_SAMPLE_BRANCH_ bits. */
int branches_parse(const char *text, uint64_t *ret, struct error *err);
