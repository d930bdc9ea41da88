#include "common/shortage.h"

#include <stdatomic.h>

#include "common/error.h"

static atomic_int noted;

int shortage_note(int rc)
{
	if (rc == -ENOMEM || rc == -EMFILE || rc == -ENFILE || rc == -EIO)
		noted = -rc;
	return rc;
}

int shortage_check(struct error *err)
{
	int cause = atomic_exchange(&noted, 0);

	if (!cause)
		return 0;

	int rc = error_set(err, cause, "details may be missing, since a step along the way failed");

	if (cause == EMFILE)
		error_hint(err, "raise 'ulimit -n'");
	return rc;
}
