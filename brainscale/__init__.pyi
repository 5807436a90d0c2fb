from .atlas import Grid as Grid
from .atlas import Ontology as Ontology
from .atlas import grid_atlas as grid_atlas
from .atlas import open_atlas as open_atlas
from .atlas import places_atlas as places_atlas
from .atlas import write_atlas as write_atlas
from .atlas.export import to_anndata as to_anndata
from .cluster import connect as connect
from .enrichment.analysis import enrich as enrich
from .enrichment.tables import enrichment_table as enrichment_table
from .errors import BrainscaleError as BrainscaleError
from .networks.analysis import find_networks as find_networks
from .networks.grid_search import search_network_settings as search_network_settings
from .networks.linking import link_networks as link_networks
from .networks.linking import network_map as network_map
from .networks.tables import network_gene_sets as network_gene_sets
from .networks.tables import network_table as network_table
from .readers.annotation import annotate as annotate
from .readers.gene_sets import read_gmt as read_gmt
from .readers.gene_sets import read_orthologues as read_orthologues
from .readers.gene_sets import read_symbol_table as read_symbol_table
from .readers.ontology import read_ontology as read_ontology
from .readers.sources import read_atlas as read_atlas
from .simulate.atlas import simulate_atlas as simulate_atlas
from .simulate.atlas import simulated_gene_sets as simulated_gene_sets
from .store import open_result as open_result

__version__: str
