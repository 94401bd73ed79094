//! What happens on a connection besides the handshake: TLS before it, SASL after it.

use zk_proto::transport::Transport;

use super::setup::DialError;

#[derive(Clone, Debug, Default)]
pub(crate) struct Security {
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<super::Tls>,
    #[cfg(any(feature = "sasl-digest", feature = "sasl-gssapi"))]
    pub(crate) sasl: Option<super::Sasl>,
}

impl Security {
    pub(crate) fn has_tls(&self) -> bool {
        std::cfg_select! {
            feature = "tls" => self.tls.is_some(),
            _ => false,
        }
    }

    pub(super) async fn encrypt(
        &self,
        stream: Box<dyn Transport>,
        _host: &str,
    ) -> std::io::Result<Box<dyn Transport>> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.connect(stream, _host).await;
        }
        Ok(stream)
    }

    pub(super) async fn log_in(
        &self,
        _stream: &mut Box<dyn Transport>,
        _host: &str,
        _rng: &mut impl rand::Rng,
    ) -> Result<(), DialError> {
        #[cfg(any(feature = "sasl-digest", feature = "sasl-gssapi"))]
        if let Some(sasl) = &self.sasl {
            return sasl.log_in(_stream, _host, _rng).await;
        }
        Ok(())
    }
}
