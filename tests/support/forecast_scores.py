"""A forecaster's scores of given frames."""

from reelwright.config.data import PackSettings
from reelwright.tasks.forecast.config import ForecastScoreConfig
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.metrics import VideoErrors


def scored(frames, predicted, units, pictures, **options):
    """Both are (N, T, H, W, C), in the data's units."""
    steps = {"context": frames.shape[1] - predicted.shape[1], "horizon": predicted.shape[1]}
    sizes = {"stride": None, "fps": None, "size": None, "usual_size": frames.shape[2:4]}
    spec = WindowSpec(**steps, **sizes, pictures=pictures, units=units, pack=PackSettings())
    config = ForecastScoreConfig.of(options)
    errors = VideoErrors.zeros(len(frames), spec, config)
    errors.add(range(len(frames)), units.normalise(frames), units.normalise(predicted), spec, config)
    return errors.metrics(spec, config)
