//! Streams of bytes that share the port with everything else. Both ends work alike.
//!
//! Each piece waits for the last to be taken, so a reader that stalls holds up only its own tunnel.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, Sender},
    },
    thread,
};

use serde::{Deserialize, Serialize};

use crate::{ByteBuf, CHUNK};

/// What a tunnel leads to in the guest.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Destination {
    /// This TCP port on the loopback.
    Port(u16),
    /// A process that takes a [`Visit`](crate::Visit), and then speaks as init does of a command.
    Visit,
}

/// What one end of a tunnel tells the other.
#[derive(Debug, Serialize, Deserialize)]
pub enum Flow {
    /// The next piece, or the end if empty.
    Data(ByteBuf),
    Taken,
    /// Nobody reads at this end.
    Refused,
}

/// Each open direction, by its tunnel's number.
#[derive(Default)]
struct Open {
    inbound: BTreeMap<u32, Sender<ByteBuf>>,
    outbound: BTreeMap<u32, Sender<()>>,
}

/// One side's ends of all tunnels.
#[derive(Clone)]
pub struct Tunnels {
    open: Arc<Mutex<Open>>,
    send: Arc<dyn Fn(u32, Flow) + Send + Sync>,
}

impl Tunnels {
    /// `send` must get each message to the other side's [`Self::take`].
    pub fn new(send: impl Fn(u32, Flow) + Send + Sync + 'static) -> Self {
        Self {
            open: Arc::default(),
            send: Arc::new(send),
        }
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends what `from` gives, and writes what arrives to `to`. At the end of that it calls `close`.
    /// `announce` is called once this end can take data, and before it sends any.
    pub fn connect<W: Write + Send + 'static>(
        &self,
        number: u32,
        announce: impl FnOnce(),
        mut from: impl Read + Send + 'static,
        mut to: W,
        close: fn(W),
    ) {
        let ((arrived, pieces), (taken, receipts)) = (mpsc::channel(), mpsc::channel());
        self.open().inbound.insert(number, arrived);
        self.open().outbound.insert(number, taken);
        announce();
        let this = self.clone();
        thread::spawn(move || {
            let mut buffer = vec![0; CHUNK];
            loop {
                let length = from.read(&mut buffer).unwrap_or(0);
                (this.send)(number, Flow::Data(ByteBuf::from(&buffer[..length])));
                if length == 0 || receipts.recv().is_err() {
                    break;
                }
            }
            this.open().outbound.remove(&number);
        });
        let this = self.clone();
        thread::spawn(move || {
            for piece in pieces.iter().take_while(|piece| !piece.is_empty()) {
                if to.write_all(&piece).is_err() {
                    (this.send)(number, Flow::Refused);
                    break;
                }
                (this.send)(number, Flow::Taken);
            }
            this.open().inbound.remove(&number);
            close(to);
        });
    }

    /// For a tunnel that leads nowhere.
    pub fn refuse(&self, number: u32) {
        (self.send)(number, Flow::Refused);
        (self.send)(number, Flow::Data(ByteBuf::new()));
    }

    /// Never blocks.
    pub fn take(&self, number: u32, flow: Flow) {
        let mut open = self.open();
        match flow {
            Flow::Data(piece) => _ = open.inbound.get(&number).map(|to| to.send(piece)),
            Flow::Taken => _ = open.outbound.get(&number).map(|to| to.send(())),
            Flow::Refused => _ = open.outbound.remove(&number),
        }
    }

    /// Whether any tunnel has yet to send its end.
    pub fn is_sending(&self) -> bool {
        !self.open().outbound.is_empty()
    }

    /// For when the other side has gone.
    pub fn close_all(&self) {
        *self.open() = Open::default();
    }
}
