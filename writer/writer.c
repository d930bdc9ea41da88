#include "writer/writer.h"
