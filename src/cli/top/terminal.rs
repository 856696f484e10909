//! The terminal while `top` has the whole of it.

use std::io::{self, IsTerminal, Write};
use std::{env, thread};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::style::Print;
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
    LeaveAlternateScreen,
};
use crossterm::{execute, queue};
use tokio::sync::mpsc;

use super::screen::Size;

/// For a terminal that does not say, such as a serial line.
const USUAL_SIZE: (u16, u16) = (80, 24);

#[derive(PartialEq, Eq)]
pub enum Input {
    Quit,
    Redraw,
}

/// Dropping it restores the terminal, so an error or a panic does too.
pub struct Terminal {
    inputs: mpsc::UnboundedReceiver<Input>,
}

impl Terminal {
    pub fn is_available() -> bool {
        io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let (sender, inputs) = mpsc::unbounded_channel();
        let terminal = Self { inputs };
        execute!(io::stdout(), EnterAlternateScreen, Hide, DisableLineWrap)?;
        // The read cannot be cancelled, so this thread ends with the process.
        thread::spawn(move || {
            while let Ok(event) = event::read() {
                let is_quit = matches!(event, Event::Key(key) if quits(key));
                sender.send(if is_quit { Input::Quit } else { Input::Redraw }).ok();
            }
        });
        Ok(terminal)
    }

    /// A terminal that can no longer be read has been closed.
    pub async fn input(&mut self) -> Input {
        self.inputs.recv().await.unwrap_or(Input::Quit)
    }

    pub fn size(&self) -> Size {
        let known = terminal::size().ok().filter(|(columns, lines)| *columns > 0 && *lines > 0);
        let (columns, lines) = known.unwrap_or(USUAL_SIZE);
        Size { columns: columns.into(), lines: lines.into() }
    }

    /// Overwrites the lines in place, because clearing the screen first would flicker.
    pub fn draw(&mut self, lines: &[String]) -> io::Result<()> {
        let mut output = io::BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        for (number, line) in (0..u16::MAX).zip(lines) {
            queue!(output, MoveTo(0, number), Print(line), Clear(ClearType::UntilNewLine))?;
        }
        output.flush()
    }
}

/// In raw mode Ctrl-C is a key, and no signal.
fn quits(KeyEvent { code, modifiers, .. }: KeyEvent) -> bool {
    match code {
        KeyCode::Char('q' | 'Q') | KeyCode::Esc => true,
        KeyCode::Char('c' | 'd') => modifiers.contains(KeyModifiers::CONTROL),
        _ => false,
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        execute!(io::stdout(), EnableLineWrap, Show, LeaveAlternateScreen).ok();
        terminal::disable_raw_mode().ok();
    }
}
