#pragma once

#include "device.h"

// Does the work at once, unless this thread is capturing a graph.
int enqueue(Work work);
bool is_capturing();
// Aborts unless the bytes lie within one allocation.
void require_allocated(const void* start, size_t bytes);

#define SUCCEEDS(function) extern "C" int function() { return 0; }
