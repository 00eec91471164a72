//! Envelopes with their scenarios, and programs that embed the engine.
