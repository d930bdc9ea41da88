/* recorder/commands/record/closing.h: what lrec says when a recording ends. */
#pragma once
#include "recorder/engine/figures.h"

void closing_report(const struct figures *figures);
