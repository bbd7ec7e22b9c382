#ifndef COUNTERS_H
#define COUNTERS_H

extern _Atomic long allocations, locks, threads;

#endif
