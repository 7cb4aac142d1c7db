# The tables of docs/benchmarks.md, for regenerate.py, whose TableSpec describes the keys.

real-flights:
  label_column: Flight
  omitted_columns: [Trial, Found, False fixes, Median ms, Mean ms]
  commands:
    Arroio, January map: flights.py {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map.tif --trial
      track
    Arroio, March map: flights.py {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map_2014-03.tif
      --trial track
    Fengyuan: flights.py {data}/flights/fengyuan --map {data}/flights/fengyuan/map.tif --trial track
    Ariel: flights.py {data}/flights/ariel_low --map {data}/flights/ariel_low/map.tif --trial track
    Zhuxi: flights.py {data}/flights/zhuxi --map {data}/flights/zhuxi/map.tif --trial track
    Bavaria: flights.py {data}/flights/bavaria --map {data}/flights/bavaria/map.tif --trial track
    Baviaanskloof: flights.py {data}/flights/baviaanskloof --map {data}/flights/baviaanskloof/map.tif --trial track

wrong-maps:
  label_column: Flight
  omitted_columns: [Found, Misleading, Median ms, Mean ms]
  commands:
    Arroio: flights.py {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map.tif --every 5 --trial track-mirrored
      --trial locate-mirrored --foreign {data}/maps/namie.tif
    Fengyuan: flights.py {data}/flights/fengyuan --map {data}/flights/fengyuan/map.tif --every 5 --trial track-mirrored
      --trial locate-mirrored --foreign {data}/maps/namie.tif

single-frames:
  label_column: Seed
  omitted_columns: [Matcher, Median ms, CPU ms]
  commands:
    '0': single_frames.py {data}/flights {data}/maps --matcher ours --seed 0
    '1': single_frames.py {data}/flights {data}/maps --matcher ours --group whole --group hard --seed 1
    '2': single_frames.py {data}/flights {data}/maps --matcher ours --group whole --group hard --seed 2

heatmap-head:
  omitted_columns: [Matcher, Median ms, CPU ms]
  commands:
    heatmap: single_frames.py {data}/flights {data}/maps --matcher ours --group whole --set model.head=heatmap

baseline-matchers:
  label_column: Yaw error
  omitted_columns: [Median ms, CPU ms]
  row_pattern: (whole|hard)$
  commands:
    ±5°: single_frames.py {data}/flights {data}/maps --matcher edges --matcher sift --matcher xfeat --yaw-deg 5
    ±15°: single_frames.py {data}/flights {data}/maps --matcher edges --matcher sift --matcher xfeat --yaw-deg 15
    ±5°, every fifth case: single_frames.py {data}/flights {data}/maps --matcher disk --every 5

low-texture:
  label_column: Site
  commands:
    Arroio: low_texture.py {data}/flights/arroio_flight1/map.tif {data}/flights/arroio_flight1/map_2014-03.tif --each
      60
    Joplin: low_texture.py {data}/maps/joplin_before.tif {data}/maps/joplin_after.tif

simulated:
  commands:
    Namie: simulated.py {data}/maps/namie.tif --flights 1 --case velocity --case water-vio

integrity:
  label_column: Site
  omitted_columns: [Group]
  row_pattern: All$
  commands:
    Generated land, two dates: integrity.py generated --frames 3800 --seed 0
    Namie: integrity.py {data}/maps/namie.tif --frames 1900 --seed 38
    Fengyuan: integrity.py {data}/flights/fengyuan/map.tif --frames 1900 --seed 95
    Arroio in March, seen in January: integrity.py {data}/flights/arroio_flight1/map_2014-03.tif,{data}/flights/arroio_flight1/map.tif,2
      --frames 1900 --seed 152
    Joplin after the tornado, seen before it: integrity.py {data}/maps/joplin_after.tif,{data}/maps/joplin_before.tif,1
      --frames 500 --seed 195

relocalization:
  label_column: Map
  omitted_columns: [Positions, 'Median error, m', 'RMS error, m', 'Median sigma, m', Inside the 95 % ellipse, Median
      ms, Mean ms]
  commands:
    January: flights.py {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map.tif --every 5 --trial
      relocalize --trial relocalize-no-yaw
    March: flights.py {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map_2014-03.tif --every 5 --trial
      relocalize --trial relocalize-no-yaw

kidnapping:
  label_column: Flight
  omitted_columns: [Trial, Frames, Positions, Found, 'Median error, m', 'RMS error, m', 'Median sigma, m', Inside
      the 95 % ellipse]
  commands:
    Arroio: flights.py {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map.tif --trial kidnap --kidnaps
      6
    Fengyuan: flights.py {data}/flights/fengyuan --map {data}/flights/fengyuan/map.tif --trial kidnap --kidnaps 6

index-size:
  label_column: Area, km²
  commands:
    '1.4': index_size.py {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map.tif --imagery {data}/imagery
      --km2 1.4 --work {work}/indexes --every 15
    '10': index_size.py {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map.tif --imagery {data}/imagery
      --km2 10 --work {work}/indexes --every 15
    '100': index_size.py {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map.tif --imagery {data}/imagery
      --km2 100 --work {work}/indexes --every 15

across-years:
  commands:
    tune: cmin tune-baseline --data {data}/imagery --config config/train/cmin-nano.yaml --side 128 --cpu-minutes 5 --out
      {work}/tuned.safetensors
    compare: cross_time.py {data}/maps/joplin_before.tif {data}/maps/joplin_after.tif --baseline {work}/tuned.safetensors
      --pad {data}/maps/namie.tif --pad {data}/flights/fengyuan/map.tif

doctor:
  commands:
    Namie: alignment.py {data}/maps/namie.tif

stages:
  commands:
    Arroio: cmin bench {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map.tif --json --frames 358
      --suite stages

peers:
  commands:
    Arroio: cmin bench {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map.tif --json --frames 60
      --suite peers

lost-frames:
  omitted_columns: [Found, Misleading, False fixes, 'Median error, m', 'RMS error, m', 'Median sigma, m', Inside the
      95 % ellipse]
  commands:
    Arroio: flights.py {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map.tif --trial track --trial
      lost-mirrored

hard-frames:
  omitted_columns: [Matcher, Top-1 correct, False fixes, Accepted mirrored, Accepted adjacent]
  row_pattern: hard$
  commands:
    hard: single_frames.py {data}/flights {data}/maps --matcher ours --group hard --no-negatives

node:
  commands:
    simulated: cmin bench --json --frames 150 --suite node

cpu-time:
  commands:
    simulated: cmin bench --json --frames 300 --suite cpu-time

outage:
  commands:
    simulated: cmin bench --json --suite outage

commands:
  commands:
    Arroio: cmin bench {data}/flights/arroio_flight1 --map {data}/flights/arroio_flight1/map.tif --json --suite commands

endurance:
  commands:
    simulated: cmin bench --json --suite endurance

network:
  commands:
    cmin-t: cmin bench --json --suite network

ablations:
  commands:
    all: ablations.py {data}/imagery --work {work}/ablations --steps 300 --batch 10
