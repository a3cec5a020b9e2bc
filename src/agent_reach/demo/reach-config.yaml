backends:
  shop:
    type: http
    url: SHOP_URL
  # Only `demo --serve` calls these three.
  warehouse:
    type: http
    instances: [{url: SHOP_URL/east}, {url: SHOP_URL/west}]
    health_check: {path: /healthz, interval_ms: 5000}
    breaker: {min_calls: 4, window_ms: 15000}
  reviews:
    type: http
    url: SHOP_URL/reviews
  bus: {type: events}

tools:
  - name: shop.get_product
    description: Look a product up by its SKU, such as TEA-1.
    backend: shop
    effect: read
    input_schema:
      type: object
      required: [sku]
      properties:
        sku: {type: string, pattern: '^[A-Z]+-\d+$'}
    request: {method: GET, path: "/products/{sku}"}

  - name: shop.search
    description: List the products up to a price, cheapest first.
    backend: shop
    effect: read
    input_schema:
      type: object
      properties:
        max_cents: {type: integer, minimum: 0}
        limit: {type: integer, minimum: 1, maximum: 50}
    request: {method: GET, path: /products}
    output_profile: {data_path: $.products, fields: [sku, cents]}

  - name: shop.shipping_quote
    description: What shipping costs. The service behind this fails two times out of three.
    backend: shop
    effect: read
    input_schema:
      type: object
      required: [country]
      properties:
        country: {enum: [DE, GB, US]}
    request: {method: GET, path: /shipping}

  - name: shop.place_order
    description: Order a product.
    backend: shop
    effect: write
    input_schema:
      type: object
      required: [sku, quantity]
      properties:
        sku: {type: string}
        quantity: {type: integer, minimum: 1, maximum: 10}
    request: {method: POST, path: /orders}

  - name: shop.pay
    description: Charge the customer's card. If the order's number ends in 7, the service takes the money, then loses the connection.
    backend: shop
    effect: write
    input_schema:
      type: object
      required: [order, cents]
      properties:
        order: {type: string}
        cents: {type: integer, minimum: 1}
    request: {method: POST, path: /payments}

  - name: shop.reserve
    description: Set a product aside.
    backend: shop
    effect: write
    input_schema: {type: object, required: [sku], properties: {sku: {type: string}}}
    request: {method: POST, path: /reservations}
    compensation: [{tool: shop.release, arguments: {id: $.result.id}}]

  - name: shop.release
    description: Cancel a reservation.
    backend: shop
    effect: idempotent
    input_schema: {type: object, required: [id], properties: {id: {type: integer}}}
    request: {method: DELETE, path: "/reservations/{id}"}

  - name: shop.redeem
    description: Pay with a gift voucher.
    backend: shop
    effect: write
    input_schema: {type: object, required: [voucher], properties: {voucher: {type: string}}}
    request: {method: POST, path: /redemptions}
    compensation: [{tool: shop.refund, arguments: {id: $.result.id}}]

  - name: shop.refund
    description: Put the money back on a voucher.
    backend: shop
    effect: idempotent
    input_schema: {type: object, required: [id], properties: {id: {type: integer}}}
    request: {method: DELETE, path: "/redemptions/{id}"}

  - name: shop.ship
    description: Send a reserved product. No carrier delivers to AQ.
    backend: shop
    effect: write
    input_schema:
      type: object
      required: [reservation, country]
      properties:
        reservation: {type: integer}
        country: {type: string}
    request: {method: POST, path: /parcels}

  - name: shop.refund_order
    description: Pay an order back. Over 20.00, a person must approve.
    backend: shop
    effect: write
    approval: cents > 2000
    input_schema:
      type: object
      required: [order, cents]
      properties:
        order: {type: string, description: "The order's number, such as A-12."}
        cents: {type: integer, minimum: 1}
        reason: {type: string}
    request: {method: POST, path: /refunds}

  - name: shop.recommend
    version: 1.0.0
    description: Products that go with this one.
    backend: shop
    effect: read
    input_schema: &sku
      type: object
      required: [sku]
      properties:
        sku: {type: string, description: "A product's SKU, such as TEA-1."}
    request: {method: GET, path: /recommendations}

  - name: shop.recommend
    version: 2.0.0
    canary: {percent: 40}
    description: Products that go with this one. This version is quicker, and fails more often.
    backend: shop
    effect: read
    input_schema: *sku
    request: {method: GET, path: /v2/recommendations}

  - name: warehouse.stock
    description: How many are in stock. One of the two instances has outages.
    backend: warehouse
    effect: read
    input_schema: *sku
    request: {method: GET, path: /stock}

  - name: reviews.summary
    description: What buyers say of a product. The service sometimes hangs, and then the archive answers.
    backend: reviews
    effect: read
    input_schema: *sku
    request: {method: GET, path: /summary}
    timeout_ms: 400
    retry_policy: {max_retries: 0}
    fallback: [reviews.archive]
    cost: 0.002

  - name: reviews.archive
    description: Last night's summary of a product's reviews.
    backend: reviews
    effect: read
    input_schema: *sku
    request: {method: GET, path: /archive}

  - name: shop.announce_order
    description: Tell the rest of the company that an order is paid.
    backend: bus
    input_schema: &receipt
      type: object
      required: [order, email]
      properties:
        order: {type: string}
        email: {type: string}
    request: {event: OrderPaid, event_id: $.order}

  - name: shop.send_receipt
    description: Mail a receipt. The service refuses an address without an @.
    backend: shop
    effect: write
    input_schema: *receipt
    request: {method: POST, path: /receipts}

events:
  subscriptions:
    receipts:
      event: OrderPaid
      tool: shop.send_receipt
      caller: local
      arguments: {order: $.data.order, email: $.data.email}

flows:
  - name: shop.checkout
    description: Reserve a product, pay for it with a voucher, and ship it.
    input_schema:
      type: object
      required: [sku, voucher, country]
      properties:
        sku: {type: string}
        voucher: {type: string}
        country: {type: string}
    steps:
      - {id: reserve, tool: shop.reserve, arguments: {sku: $.input.sku}}
      - {id: pay, tool: shop.redeem, arguments: {voucher: $.input.voucher}}
      - id: ship
        tool: shop.ship
        arguments: {reservation: $.steps.reserve.id, country: $.input.country}
