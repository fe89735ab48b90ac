/// How turns take an input. Plain claims ignore it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Mode {
    /// It steers the running turn, or starts the next.
    #[default]
    Steer = 0,
    /// It never steers, and so waits for the next turn: "when you are done, also…".
    FollowUp = 1,
    /// It starts and steers nothing by itself, and goes along with the next input that does, as a
    /// group's messages that do not mention the bot should. It is never a command.
    Passive = 2,
}

impl Mode {
    /// Every mode.
    pub const ALL: &[Self] = &[Self::Steer, Self::FollowUp, Self::Passive];

    /// The lower-case name used in SQL, JSON and the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Steer => "steer",
            Self::FollowUp => "follow-up",
            Self::Passive => "passive",
        }
    }
}

super::named!(Mode, "mode");
