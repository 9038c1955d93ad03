name: napari-shapefinder
display_name: Shapefinder
visibility: public
categories: [Annotation, Segmentation, Measurement]

contributions:
  commands:
    - id: napari-shapefinder.workbench
      title: Shapefinder workbench
      python_name: shapefinder.plugin.workbench:Workbench
    - id: napari-shapefinder.annotate
      title: Annotate landmarks and outlines
      python_name: shapefinder.plugin.workbench:AnnotateWidget
    - id: napari-shapefinder.train
      title: Train a shape detector
      python_name: shapefinder.plugin.workbench:TrainWidget
    - id: napari-shapefinder.detect
      title: Detect and landmark specimens
      python_name: shapefinder.plugin.workbench:DetectWidget
    - id: napari-shapefinder.shapes
      title: Analyse shapes
      python_name: shapefinder.plugin.workbench:ShapesWidget
    - id: napari-shapefinder.annotated_sample
      title: Draw the sample fish with their annotations
      python_name: shapefinder.plugin.sample_data:create_annotated_fish_layers
    - id: napari-shapefinder.sample
      title: Draw the sample fish
      python_name: shapefinder.plugin.sample_data:create_fish_layers
    - id: napari-shapefinder.clip_sample
      title: Draw the sample clip
      python_name: shapefinder.plugin.sample_data:create_swimming_fish_layers
    - id: napari-shapefinder.read
      title: Open annotations, a model or a video
      python_name: shapefinder.plugin.reader:get_reader
    - id: napari-shapefinder.write_tps
      title: Save as TPS
      python_name: shapefinder.plugin.writer:write_tps
    - id: napari-shapefinder.write_geomorph
      title: Save as TPS for geomorph
      python_name: shapefinder.plugin.writer:write_geomorph
    - id: napari-shapefinder.write_morphoj
      title: Save as MorphoJ text
      python_name: shapefinder.plugin.writer:write_morphoj
    - id: napari-shapefinder.write_table
      title: Save as a table of measurements
      python_name: shapefinder.plugin.writer:write_table
    - id: napari-shapefinder.write_coco
      title: Save as COCO
      python_name: shapefinder.plugin.writer:write_coco
    - id: napari-shapefinder.write_imagej
      title: Save as ImageJ RoiSet
      python_name: shapefinder.plugin.writer:write_imagej
    - id: napari-shapefinder.write_overlay
      title: Save as overlay images
      python_name: shapefinder.plugin.writer:write_overlay
    - id: napari-shapefinder.write_labels
      title: Save as label images
      python_name: shapefinder.plugin.writer:write_labels
    - id: napari-shapefinder.write_napari
      title: Save as napari CSV
      python_name: shapefinder.plugin.writer:write_napari
    - id: napari-shapefinder.write_deeplabcut
      title: Save as DeepLabCut CSV
      python_name: shapefinder.plugin.writer:write_deeplabcut
    - id: napari-shapefinder.write_yolo
      title: Save as YOLO data set
      python_name: shapefinder.plugin.writer:write_yolo

  # napari asks which reader to use for an extension that its own claims too. Only videos are worth that:
  # its reader loads all frames into memory.
  readers:
    - command: napari-shapefinder.read
      filename_patterns: [
        "*.shapefinder", "*.tps", "*.nts", "*.json", "*.geojson", "*.fcsv", "*.xml",
        "*.tsv", "*.txt", "*.xlsx", "*.xls", "*.ods", "*.roi", "*.zip", "*.yaml", "*.yml",
        "*.mp4", "*.m4v", "*.mov", "*.avi",
      ]

  # A format whose extension napari's own writers use has a compound one here. The Save dialog still offers
  # it for any file name, but `layer.save("mask.png")` never selects it.
  writers:
    - command: napari-shapefinder.write_tps
      display_name: TPS, as on the photos
      filename_extensions: [.tps]
      layer_types: &specimens ["image*", "labels*", "points*", "shapes*"]
    - command: napari-shapefinder.write_geomorph
      display_name: TPS for geomorph, facing one way
      filename_extensions: [.tps]
      layer_types: *specimens
    - command: napari-shapefinder.write_morphoj
      display_name: MorphoJ text, facing one way
      filename_extensions: [.txt]
      layer_types: *specimens
    - command: napari-shapefinder.write_table
      display_name: Table of measurements
      filename_extensions: [.shapefinder.csv]
      layer_types: *specimens
    - command: napari-shapefinder.write_coco
      display_name: COCO
      filename_extensions: [.json]
      layer_types: *specimens
    - command: napari-shapefinder.write_imagej
      display_name: ImageJ RoiSet
      filename_extensions: [.zip]
      layer_types: *specimens
    - command: napari-shapefinder.write_overlay
      display_name: Overlay images
      filename_extensions: [.shapefinder.jpg, .shapefinder.jpeg, .shapefinder.png]
      layer_types: *specimens
    - command: napari-shapefinder.write_labels
      display_name: Label images
      filename_extensions: [.shapefinder.tif, .shapefinder.tiff, .shapefinder.png]
      layer_types: *specimens
    - command: napari-shapefinder.write_napari
      display_name: napari CSV
      filename_extensions: [.shapefinder.csv]
      layer_types: *specimens
    - command: napari-shapefinder.write_deeplabcut
      display_name: DeepLabCut CSV
      filename_extensions: [.shapefinder.csv]
      layer_types: *specimens
    - command: napari-shapefinder.write_yolo
      display_name: YOLO data set
      filename_extensions: [.yaml, .yml]
      layer_types: *specimens

  widgets:
    - command: napari-shapefinder.workbench
      display_name: Workbench
    - command: napari-shapefinder.annotate
      display_name: Annotate
    - command: napari-shapefinder.train
      display_name: Train
    - command: napari-shapefinder.detect
      display_name: Detect
    - command: napari-shapefinder.shapes
      display_name: Shapes

  menus:
    napari/layers/annotate:
      - command: napari-shapefinder.annotate
    napari/layers/segment:
      - command: napari-shapefinder.detect
    napari/layers/measure:
      - command: napari-shapefinder.shapes

  sample_data:
    - key: annotated_fish
      display_name: Fish stack with 20 annotated
      command: napari-shapefinder.annotated_sample
    - key: fish
      display_name: Fish
      command: napari-shapefinder.sample
    - key: swimming_fish
      display_name: Clip of two swimming fish
      command: napari-shapefinder.clip_sample
