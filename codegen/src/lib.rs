//! Machine code and threads for tenon's loop nests.
