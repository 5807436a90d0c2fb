from .atlas import Grid as Grid
from .atlas import Ontology as Ontology
from .atlas import grid_atlas as grid_atlas
from .atlas import open_atlas as open_atlas
from .atlas import places_atlas as places_atlas
from .atlas import write_atlas as write_atlas
from .cluster import connect as connect
from .errors import BrainscaleError as BrainscaleError
from .simulate.atlas import simulate_atlas as simulate_atlas
from .simulate.atlas import simulated_gene_sets as simulated_gene_sets
from .store import open_result as open_result

__version__: str
