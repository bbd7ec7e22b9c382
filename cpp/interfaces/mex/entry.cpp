// Compiled once for each routine, whose name is GAUSSPROP_ROUTINE.
#include "routines.hpp"

#define GAUSSPROP_QUOTE(name) #name
#define GAUSSPROP_TEXT(name) GAUSSPROP_QUOTE(name)

void mexFunction(int nlhs, mxArray* plhs[], int nrhs, const mxArray* prhs[]) {
  gaussprop::mex::call(GAUSSPROP_TEXT(GAUSSPROP_ROUTINE), nlhs, plhs, nrhs, prhs);
}
