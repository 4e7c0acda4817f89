//! Tensor expressions, schedules and loop nests for tenon.
