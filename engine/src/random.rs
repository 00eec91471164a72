//! Seeded randomness that needs no state.
//!
//! Journals depend on these exact numbers, so they come from no crate that might change them.

/// A number that depends only on `seed` and `position`, by the SplitMix64 finalizer.
pub(crate) fn draw(seed: u64, position: &[u64]) -> u64 {
    let mix = |state: u64| {
        let state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let state = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let state = (state ^ (state >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        state ^ (state >> 31)
    };
    position
        .iter()
        .fold(mix(seed), |state, part| mix(state ^ part))
}

/// Like [`draw`], for what a server gets to see. That function can be inverted, and whoever knows
/// the seed can forge the placeholders of secrets.
pub(crate) fn public_bytes(seed: u64, position: &[u64]) -> [u8; 16] {
    let mut hash = sha1_smol::Sha1::from(seed.to_be_bytes());
    (position.iter()).for_each(|part| hash.update(&part.to_be_bytes()));
    let [bytes @ .., _, _, _, _] = hash.digest().bytes();
    bytes
}
