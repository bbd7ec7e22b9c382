#ifndef LATENCY_H
#define LATENCY_H

#include <stddef.h>

/* Seconds on the monotonic clock. */
double now(void);

void sleep_until(double time);

/* Reorders `times` to find the least that `share` of them do not exceed. Allocates nothing. */
double percentile(double* times, size_t count, double share);

/* Prints the median, the 99.9th percentile and the worst. */
void print_latency(double* times, size_t count);

/* The positive integer in `text`, or zero if it holds anything else. */
size_t parse_count(const char* text);

#endif
