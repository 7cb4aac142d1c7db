"""`LazyRelocalizer` in a `LocalizationSession`."""

from contextlib import ExitStack, closing

from cmin_ros.pipeline.session import LocalizationSession
from cmin_ros.pipeline.settings import NodeSettings
from cmin_ros.relocalization.index import open_index
from cmin_ros.relocalization.lazy import LazyRelocalizer
from cmin_ros.relocalization.relocalizer import Relocalizer


def test_lazy_relocalizer_is_created_once_and_provides_initial_position(flight, imagery, encoder, index_path):
    settings, relocalizers = NodeSettings(), []
    with ExitStack() as stack:

        def create_relocalizer():
            relocalizers.append(Relocalizer(open_index(index_path, imagery, encoder), encoder, settings))
            return stack.enter_context(closing(relocalizers[-1]))

        session = LocalizationSession(imagery, encoder, settings, LazyRelocalizer(create_relocalizer))
        stack.enter_context(closing(session))
        assert not relocalizers
        kinds = [session.process_frame(record.load()).kind for record in flight.shots[:2]]
    assert kinds == ["none", "fix"]
    assert len(relocalizers) == 1
