//! Says which loudspeaker each channel of a sound is meant for.

/// The Vorbis comment in which FLAC states an unusual layout.
pub const TAG: &str = "WAVEFORMATEXTENSIBLE_CHANNEL_MASK";
/// The layouts that FLAC, Vorbis and Opus assume for one to eight channels.
const USUAL: [u32; 8] = [0x4, 0x3, 0x7, 0x33, 0x607, 0x60F, 0x70F, 0x63F];
const BACK_PAIR: u32 = 0x30;
const SIDE_PAIR: u32 = 0x600;

/// WAV's channel mask. It has a bit for each speaker, and the channels are in the bits' order.
#[derive(Clone, Copy)]
pub struct Speakers(u32);

impl Speakers {
    pub fn usual(channels: u32) -> Option<Self> {
        USUAL.get((channels as usize).checked_sub(1)?).copied().map(Self)
    }

    /// A mask that does not fit the channels says nothing. Neither does the mask of a single
    /// channel, which many programs call the left one.
    pub fn of_mask(mask: u32, channels: u32) -> Option<Self> {
        (channels > 1 && mask.count_ones() == channels).then_some(Self(mask))
    }

    /// Reads the value of [`TAG`]. A file without that tag has the usual layout.
    pub fn of_tag(value: Option<&str>, channels: u32) -> Option<Self> {
        let Some(value) = value else { return Self::usual(channels) };
        let digits = value.trim_start_matches(['0', 'x', 'X']);
        Self::of_mask(u32::from_str_radix(digits, 16).ok()?, channels)
    }

    pub fn mask(self) -> u32 {
        self.0
    }

    pub fn is_usual(self) -> bool {
        Self::usual(self.0.count_ones()).is_some_and(|usual| usual.is_like(self))
    }

    /// Programs disagree on whether a layout's only surround pair is at the back or at the sides.
    pub fn is_like(self, other: Self) -> bool {
        let [a, b] = [self.0, other.0].map(|mask| match mask & (BACK_PAIR | SIDE_PAIR) {
            SIDE_PAIR => mask ^ SIDE_PAIR ^ BACK_PAIR,
            _ => mask,
        });
        a == b
    }
}
