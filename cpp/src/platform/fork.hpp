#pragma once

namespace gaussprop {

/// Whether this process may have inherited a pool of threads from the shared library that holds
/// `runtime`: it was forked and runs its parent's program, and that library was loaded before ours.
bool may_have_inherited(const void* runtime);

}  // namespace gaussprop
