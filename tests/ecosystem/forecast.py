"""DeepAR, as a user of GluonTS trains it. It knows nothing of mxhist."""

import mxnet as mx
import numpy as np
from gluonts.dataset.common import ListDataset
from gluonts.mx import DeepAREstimator, Trainer

np.random.seed(0)
mx.random.seed(0)
waves = [np.sin(np.arange(200) / period) + 2 for period in (2, 3, 5)]
data = ListDataset([{"start": "2020-01-01", "target": wave} for wave in waves], freq="D")
trainer = Trainer(epochs=2, num_batches_per_epoch=10, add_default_callbacks=False)
predictor = DeepAREstimator(freq="D", prediction_length=5, trainer=trainer).train(data, data)
predictor.prediction_net.save_parameters("weights.params")
